// Everything that waits for a person, the most pressing first.

import { release, taskButton } from "../actions/tasks.js";
import { recoverWorkflow } from "../actions/workflows.js";
import { withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { paged, panel } from "../parts/panel.js";
import { ago, button, buttons, clipped, heading, idLink, link, muted } from "../parts/text.js";

export function attentionPage({ signal }) {
  const list = (title, target, query, nothing, describe, more) =>
    panel(
      title,
      more && h("a.corner", { href: withQuery(more, query) }, "Filter, or act on all"),
      paged(signal, target, { query, limit: 10, nothing, render: (items) => h("ul.rows", items.map(describe)) }),
    );
  return [
    heading("Needs attention"),
    list("Uncertain tasks", "/v1/tasks", { state: "RECONCILING" }, "Every outcome is known.", task, "#/tasks"),
    list(
      "Workflows that need a person",
      "/v1/workflows",
      { needs_attention: true },
      "None is waiting for you.",
      workflow,
    ),
    list("Failed workflows", "/v1/workflows", { state: "FAILED" }, "No workflow has failed.", workflow),
    list("Failed tasks", "/v1/tasks", { state: "FAILED" }, "No task has failed.", task, "#/tasks"),
    list("Quarantine", "/v1/quarantine", {}, "Nothing has been set aside.", quarantined),
  ];
}

function row(section, id, name, { about, problem, control }) {
  const notes = about.filter(Boolean).map((note) => muted(note));
  return h(
    "li.case",
    { "data-key": id },
    h("div", h("div.title", h("strong", link(section, id, name)), notes), clipped(problem)),
    buttons(control),
  );
}

function task(item) {
  return row("tasks", item.id, item.handler, {
    about: [item.business_key, `in ${item.queue_id}`, ago(item.completed_at ?? item.created_at)],
    problem: item.error?.message,
    control: taskButton(item),
  });
}

function workflow(item) {
  const hasFailed = item.state === "FAILED";
  return row("workflows", item.id, item.definition, {
    about: [item.business_key, ago(item.completed_at ?? item.created_at)],
    problem: item.blocked
      ? `Its code is blocked: ${item.blocked.message}`
      : (item.error?.message ?? "A step's outcome is unknown."),
    control: hasFailed
      ? button("Recover", () => recoverWorkflow(item.id, { revision: item.revision }))
      : link("workflows", item.id, "See why"),
  });
}

function quarantined(item) {
  return row(`${item.kind}s`, item.id, words(item.kind), {
    about: [idLink(`${item.kind}s`, item.id), ago(item.at)],
    problem: item.reason,
    control: button("Release", () => release(item)),
  });
}
