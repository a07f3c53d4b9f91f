import { bulkButtons } from "../actions/many-tasks.js";
import { taskButtons } from "../actions/tasks.js";
import { h } from "../core/dom.js";
import { handlerName } from "../core/format.js";
import { taskBadges } from "../parts/endings.js";
import { filters } from "../parts/filters.js";
import { paged } from "../parts/panel.js";
import { byId, table } from "../parts/table.js";
import { ago, buttons, clipped, figure, heading, idLink, link, prose } from "../parts/text.js";

const STATES = ["QUEUED", "RUNNING", "RECONCILING", "SUCCEEDED", "FAILED", "CANCELLED"];
const FILTERS = [
  ...["state", "queue_id", "handler", "business_key", "text"],
  ...["created_after", "created_before", "needs_attention", "failure_group"],
];

export function tasksPage({ signal, query }) {
  const { form, chosen, isFiltered, apply } = filters("tasks", query, FILTERS, STATES);
  const render = (tasks) => taskTable(tasks, chosen.needs_attention || chosen.failure_group);
  const nothing = isFiltered ? "No task matches." : prose("No tasks yet. Submit one with `orbit tasks submit`.");
  return [
    heading("Tasks", { actions: buttons(bulkButtons(chosen, apply)) }),
    form,
    h("section.panel.records", paged(signal, "/v1/tasks", { query: chosen, nothing, render })),
  ];
}

function taskTable(tasks, hasActions) {
  return table(tasks, byId, {
    Task: (task) => idLink("tasks", task.id),
    Handler: (task) => clipped(handlerName(task.handler)),
    State: (task) => h("div.title", taskBadges(task)),
    ...(!hasActions && { Queue: (task) => link("queues", task.queue_id, clipped(task.queue_id)) }),
    "Business key": (task) => clipped(task.business_key),
    Error: (task) => clipped(task.error?.message),
    ...(!hasActions && { "#Attempts": (task) => figure(task.attempt_count) }),
    "#Created": (task) => ago(task.created_at),
    ...(hasActions && { Actions: (task) => buttons(taskButtons(task)) }),
  });
}
