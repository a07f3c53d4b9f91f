import { h } from "../core/dom.js";
import { paged } from "../parts/panel.js";
import { byId, table } from "../parts/table.js";
import { ago, clipped, heading } from "../parts/text.js";

export function auditPage({ signal }) {
  return [
    heading("Audit", { below: "Who changed what, newest first." }),
    h("section.panel", paged(signal, "/v1/audit", { nothing: "Nobody has changed anything yet.", render: auditTable })),
  ];
}

function auditTable(entries) {
  return table(entries, byId, {
    When: (entry) => ago(entry.at),
    Token: (entry) => clipped(entry.token_name),
    Action: (entry) => h("code", entry.action),
    Target: (entry) => clipped(entry.target),
    Detail: (entry) => clipped(entry.detail),
    Reason: (entry) => entry.reason,
  });
}
