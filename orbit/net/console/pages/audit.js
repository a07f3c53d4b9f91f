import { withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { plural } from "../core/format.js";
import { filterFacts, filters } from "../parts/filters.js";
import { paged } from "../parts/panel.js";
import { byId, table } from "../parts/table.js";
import { ago, clipped, heading, idLink, link } from "../parts/text.js";

const FILTERS = ["action", "target", "token_name", "created_after", "created_before"];

export function auditPage({ signal, query }) {
  const { form, chosen, isFiltered } = filters("audit", query, FILTERS);
  const nothing = isFiltered ? "No entry matches." : "Nobody has changed anything yet.";
  const narrowing = (name, label) => (entry) =>
    h("a", { href: withQuery("#/audit", { ...chosen, [name]: entry[name] }) }, label(entry[name]));
  const render = (entries) =>
    table(entries, byId, {
      When: (entry) => ago(entry.at),
      Token: narrowing("token_name", clipped),
      Action: narrowing("action", (action) => h("code", action)),
      Target: target,
      Detail: ({ action, detail }) => (action === "task.retry" && detail ? idLink("tasks", detail) : clipped(detail)),
      Reason: (entry) => entry.reason && h("span.wraps", entry.reason),
    });
  return [
    heading("Audit", { below: "Who changed what, newest first." }),
    form,
    h("section.panel.records", paged(signal, "/v1/audit", { query: chosen, nothing, render })),
  ];
}

function target({ action, target: name, count, filter }) {
  if (count !== null) return [h("strong", plural(count, "task")), filterFacts(filter)];
  const [kind, verb] = action.split(".");
  if (kind === "task" || kind === "workflow") return idLink(`${kind}s`, name);
  if (kind === "quarantine") return h("a", { href: withQuery("#/search", { q: name }) }, h("code.id", name));
  const hasPage = (kind === "queue" || kind === "schedule") && verb !== "delete";
  return hasPage ? link(`${kind}s`, name, clipped(name)) : h("span.wraps", name);
}
