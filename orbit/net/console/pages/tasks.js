import { bulkButton } from "../actions/tasks.js";
import { h } from "../core/dom.js";
import { handlerName } from "../core/format.js";
import { filters } from "../parts/filters.js";
import { paged } from "../parts/panel.js";
import { byId, table } from "../parts/table.js";
import { ago, badge, clipped, figure, heading, idLink, link, prose } from "../parts/text.js";

const STATES = ["QUEUED", "RUNNING", "RECONCILING", "SUCCEEDED", "FAILED", "CANCELLED"];

export function tasksPage({ signal, query }) {
  const { form, chosen, isFiltered } = filters("tasks", query, STATES, {
    queue_id: "Queue",
    handler: "Handler",
    business_key: "Business key",
  });
  const nothing = isFiltered ? "No task matches." : prose("No tasks yet. Submit one with `orbit tasks submit`.");
  return [
    heading("Tasks", { actions: bulkButton(chosen) }),
    form,
    h("section.panel", paged(signal, "/v1/tasks", { query: chosen, nothing, render: taskTable })),
  ];
}

function taskTable(tasks) {
  return table(tasks, byId, {
    Task: (task) => idLink("tasks", task.id),
    Handler: (task) => clipped(handlerName(task.handler)),
    State: (task) => badge(task.state),
    Queue: (task) => link("queues", task.queue_id, clipped(task.queue_id)),
    "Business key": (task) => clipped(task.business_key),
    Error: (task) => clipped(task.error?.message),
    "#Attempts": (task) => figure(task.attempt_count),
    "#Created": (task) => ago(task.created_at),
  });
}
