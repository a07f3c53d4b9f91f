// The work that has an id or key, and how it ended.

import { get, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed, SELDOM } from "../core/feed.js";
import { handlerName } from "../core/format.js";
import { taskBadges } from "../parts/endings.js";
import { live, panel } from "../parts/panel.js";
import { row } from "../parts/row.js";
import { ago, badge, empty, heading, idLink, link, prose, source } from "../parts/text.js";
import { workflowBadges } from "./workflows.js";

const KEYS = "id, idempotency key, business key or correlation key";

export function searchPage({ signal, query }) {
  const q = query.get("q") ?? "";
  if (!q.trim()) return [heading("Search"), empty(`Type an ${KEYS} in the search box.`)];
  const scan = (section) => h("a", { href: withQuery(`#/${section}`, { text: q.trim() }) }, section);
  return [
    heading("Search", { below: h("code", q) }),
    live(new Feed(signal, SELDOM, () => get("/v1/search", { q })), results),
    empty(
      "You can also look for this text in the inputs and errors of ",
      scan("tasks"),
      " or ",
      scan("workflows"),
      ".",
    ),
  ];
}

function results({ tasks, workflows, matched_by, truncated, not_searched }) {
  const list = (title, items, describe) =>
    items.length > 0 &&
    panel(
      title,
      h(
        "ul.rows",
        items.map((item) => describe(item, matched_by[item.id])),
      ),
    );
  return [
    not_searched.map((kind) =>
      h("p.notice.idle", prose(`The token lacks \`${kind}:read\`, so ${kind} were not searched.`)),
    ),
    truncated && h("p.notice.warn", "More match than are shown. The lists filter by business key and by time."),
    list("Workflows", workflows, workflow),
    list("Tasks", tasks, task),
    !tasks.length && !workflows.length && h("p.notice.idle", `Nothing was found with this ${KEYS}. Case matters.`),
  ];
}

function about(section, item, matchedBy) {
  return [
    idLink(section, item.id),
    matchedBy !== "retry" && `by its ${matchedBy.replace("_", " ")}`,
    item.completed_at ? ["ended ", ago(item.completed_at)] : ["created ", ago(item.created_at)],
  ];
}

const ending = (item, value) => (item.state === "SUCCEEDED" ? `Gave ${JSON.stringify(value)}` : item.error?.message);

function task(item, matchedBy) {
  return row(item.id, link("tasks", item.id, handlerName(item.handler)), {
    badges: taskBadges(item),
    about: about("tasks", item, matchedBy),
    text: ending(item, item.result),
    below: [
      item.source.kind !== "caller" && h("p.muted", source(item.source)),
      item.retried_as && h("p.muted", "Retried as ", idLink("tasks", item.retried_as)),
    ],
  });
}

function workflow(item, matchedBy) {
  return row(item.id, link("workflows", item.id, item.definition), {
    badges: [workflowBadges(item), item.completed_at && item.effect_uncertain && badge("UNCERTAIN")],
    about: about("workflows", item, matchedBy),
    text: (item.blocked ?? item.trouble)?.message ?? ending(item, item.output),
  });
}
