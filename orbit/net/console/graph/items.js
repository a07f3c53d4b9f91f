// A map's items, a page at a time, with their whole values and errors.

import { ask } from "../actions/dialog.js";
import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { paged } from "../parts/panel.js";
import { button, failure, json, muted } from "../parts/text.js";
import { intervention, stateBadges, trouble, work } from "./activation.js";

export function itemButtons(workflowId, { name, compensation, items }) {
  const lists = [
    ["Items that need a person", items.needs_attention, { needs_attention: true }],
    ["Uncertain items", items.uncertain, { effect_uncertain: true }],
    ["Failed items", items.failed, { state: "FAILED" }],
    ["All items", items.started, {}],
  ];
  const subject = compensation ? `the undo of ${name}` : name;
  return lists
    .filter(([, number]) => number > 0)
    .map(([label, , filter]) =>
      button(label, () => showItems(workflowId, `${label} of ${subject}`, { step: name, compensation, ...filter })),
    );
}

function showItems(workflowId, title, query) {
  const closed = new AbortController();
  const list = paged(closed.signal, path`/v1/workflows/${workflowId}/items`, {
    query,
    nothing: "There are none now.",
    render: (items) => h("ol.rows.items", items.map(row)),
  });
  ask({ title, content: list });
  list.closest("dialog").addEventListener("close", () => closed.abort());
}

function row(item) {
  return h(
    "li",
    { "data-key": item.index },
    h("div.title", h("strong", `Item ${count(item.index)}`), stateBadges(item), muted(work(item))),
    item.intervention && h("p", intervention(item.intervention)),
    trouble(item),
    failure(item.error),
    json("Value", item.input),
    item.state === "SUCCEEDED" && json("Output", item.output),
  );
}
