// Everything that waits for a person, the most pressing first. Failures that are alike take one row.

import { action } from "../actions/dialog.js";
import { dismissWorkflow, workflowGroupButtons } from "../actions/failed-workflows.js";
import { taskGroupButtons } from "../actions/many-tasks.js";
import { controlTask, release } from "../actions/tasks.js";
import { recoverWorkflow } from "../actions/workflows.js";
import { get, path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { handlerName, plural, words } from "../core/format.js";
import { can } from "../core/session.js";
import { live, panel } from "../parts/panel.js";
import { row } from "../parts/row.js";
import { ago, badge, button, empty, heading, idLink, link } from "../parts/text.js";

export function attentionPage({ signal, attention }) {
  for (const feed of Object.values(attention)) if (feed.value) feed.refresh();
  const { taskGroups, stuckWorkflows, workflowGroups, quarantine } = attention;
  const list = (title, feed, nothing, describe, { all, part = (page) => page } = {}) => {
    const render = ({ items, next_cursor }) => [
      items.length ? h("ul.rows", items.map(describe)) : !next_cursor && empty(nothing),
      next_cursor && empty("There may be more, which move up as these are closed."),
    ];
    const content = live(feed, (page) => render(part(page)), signal);
    return panel(title, all && h("a.corner", { href: all }, "As a list"), content);
  };
  return [
    heading("Needs attention"),
    list("Uncertain tasks", taskGroups, "Every outcome is known.", taskGroup, { part: uncertain }),
    list("Workflows that need a person", stuckWorkflows, "None is waiting for you.", stuckWorkflow, {
      all: "#/workflows?needs_attention=true",
    }),
    list("Failed workflows", workflowGroups, "No failure is open.", workflowGroup, {
      all: "#/workflows?open_failure=true",
    }),
    list("Failed tasks", taskGroups, "No failure is open.", taskGroup, {
      all: "#/tasks?state=FAILED&needs_attention=true",
      part: certain,
    }),
    list("Quarantine", quarantine, "Nothing has been set aside.", quarantined),
  ];
}

const isUncertain = (group) => group.effect_uncertain;
const certain = (page) => ({ ...page, items: page.items.filter((group) => !isUncertain(group)) });

/** They come first, so more can follow only if the page has no others. */
function uncertain({ items, next_cursor }) {
  return { items: items.filter(isUncertain), next_cursor: items.every(isUncertain) && next_cursor };
}

/** A group of one leads to its member, and a larger one to its list. */
function groupRow(noun, group, filter, control) {
  const isOne = group.count === 1;
  const href = isOne ? `#/${noun}s/${group.example_id}` : withQuery(`#/${noun}s`, filter);
  return row(group.id, h("a", { href }, handlerName(group.name)), {
    badges: [
      h(`span.badge.${isUncertain(group) ? "warn" : "bad"}`, plural(group.count, noun)),
      isUncertain(group) && group.state !== "RECONCILING" && [badge(group.state), badge("UNCERTAIN")],
    ],
    about: [
      group.queue_id && `in ${group.queue_id}`,
      isOne ? ago(group.last_at) : ["first ", ago(group.first_at), ", last ", ago(group.last_at)],
    ],
    text: `${isOne ? "" : "Latest: "}${group.error.type ?? group.error.code}: ${group.error.message}`,
    control,
  });
}

function taskGroup(group) {
  const filter = { state: group.state, queue_id: group.queue_id, handler: group.name, failure_group: group.id };
  const offer = (verb) => button(words(verb), () => controlTask(verb, group.example_id));
  const forOne = can("tasks:control") && (isUncertain(group) ? ["resolve"] : ["retry", "dismiss"]).map(offer);
  return groupRow("task", group, filter, group.count === 1 ? forOne : taskGroupButtons(filter, group));
}

function workflowGroup(group) {
  const filter = { definition: group.name, failure_group: group.id };
  const recover = ({ id, revision }) => recoverWorkflow(id, { revision });
  const read = (control) => action(async () => control(await get(path`/v1/workflows/${group.example_id}`)));
  const forOne = can("workflows:control") && [
    group.recoverable && button("Recover", read(recover)),
    button("Dismiss", read(dismissWorkflow)),
  ];
  const control = group.count === 1 ? forOne : workflowGroupButtons(filter, group);
  return groupRow("workflow", group, filter, !isUncertain(group) && control);
}

function stuckWorkflow(item) {
  return row(item.id, link("workflows", item.id, item.definition), {
    about: [item.business_key, ago(item.created_at)],
    text: item.blocked
      ? `Its code is blocked: ${item.blocked.message}`
      : ((item.trouble ?? item.error)?.message ?? "It cannot go on by itself."),
    control: link("workflows", item.id, "See why"),
  });
}

function quarantined(item) {
  return row(item.id, link(`${item.kind}s`, item.id, words(item.kind)), {
    about: [idLink(`${item.kind}s`, item.id), ago(item.at)],
    text: item.reason,
    control: can("tasks:control") && button("Release", () => release(item)),
  });
}
