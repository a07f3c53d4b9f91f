// An explanation: each cause, its fix, and a button that applies the fix where the console can.

import { editNamespace, editQueue, resumeQueue } from "../actions/queues.js";
import { resolveTask } from "../actions/tasks.js";
import { recoverWorkflow } from "../actions/workflows.js";
import { withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { can } from "../core/session.js";
import { badge, button, buttons, empty, idLink, link } from "./text.js";

const SHOWN_TASKS = 2;
const TONES = {
  bad: [
    ...["NO_WORKER", "WORKER_LOST", "WRONG_VERSION", "QUEUE_FULL", "MEMORY_FULL"],
    ...["FAILING", "FAILED", "COMPENSATION_FAILED", "QUARANTINED", "INPUT_DOES_NOT_FIT"],
  ],
  warn: ["PAUSED", "RECONCILING", "MUTEX_HELD", "QUEUE_CONCURRENCY", "NAMESPACE_QUOTA", "RATE_LIMIT", "BACKOFF", "CHILD_NEEDS_ATTENTION"],
};

const toneOf = ({ code }) => Object.keys(TONES).find((tone) => TONES[tone].includes(code)) ?? "idle";
export const causeBadge = (cause) => badge(cause.code, toneOf(cause));

/** `subject` has the `queueId` or the `workflowId` that was explained. */
export function explanation({ summary, causes }, subject) {
  return causes.length ? causeList(causes.map((cause) => ({ cause, ...subject }))) : empty(summary);
}

export function causeList(entries, { namesQueue = false } = {}) {
  const item = ({ cause, ...subject }) =>
    h(
      "li",
      { "data-key": [subject.queueId, cause.code, cause.task_ids[0]].join() },
      h("div", causeBadge(cause)),
      h(
        "div",
        h("p", namesQueue && [h("strong", link("queues", subject.queueId)), " · "], message(cause)),
        cause.fix && h("p.muted", "Fix: ", withCommand(cause.fix), "."),
        tasks(cause),
      ),
      buttons(remedy(cause, subject)),
    );
  return h("ul.causes", entries.map(item));
}

/** A fix names one command, in which a queue's name may have backticks of its own. */
function withCommand(fix) {
  const [before, command, after] = fix.split(/`(.*)`/s);
  return [before, command && h("code", command), after];
}

function message({ code, message, task_ids }) {
  const linked = (piece) => (task_ids.includes(piece) ? idLink("tasks", piece) : piece);
  const child = (piece, index) => (index % 2 ? idLink("workflows", piece) : piece);
  return sentence(message)
    .split(/\b([0-9a-f]{32})\b/)
    .map(code.includes("CHILD") ? child : linked);
}

/** Those that neither the message nor the fix has named. */
function tasks({ message, fix, task_ids }) {
  const ids = task_ids.filter((id) => !`${message} ${fix}`.includes(id));
  const links = ids.slice(0, SHOWN_TASKS).map((id, index) => [index > 0 && ", ", idLink("tasks", id)]);
  return ids.length > 0 && h("p.muted", "Tasks: ", links, ids.length > SHOWN_TASKS && " and more");
}

function remedy({ code, fix, task_ids: [taskId] }, { queueId, workflowId, revision }) {
  const offer = (scope, label, action, id) => can(scope) && id !== undefined && button(label, () => action(id), "primary");
  switch (code) {
    case "PAUSED":
      return offer("queues:write", "Resume queue", resumeQueue, queueId);
    case "QUEUE_CONCURRENCY":
    case "RATE_LIMIT":
    case "QUEUE_FULL":
      return offer("queues:write", "Change limits", editQueue, queueId);
    case "NAMESPACE_QUOTA":
      return can("queues:write") && button("Change quota", editNamespace, "primary");
    case "RECONCILING":
      return offer("tasks:control", "Resolve", resolveTask, taskId);
    case "MUTEX_HELD": // A holder that is merely running needs no one.
      return fix.includes("orbit tasks resolve") && offer("tasks:control", "Resolve the holder", resolveTask, taskId);
    case "FAILED":
    case "COMPENSATION_FAILED":
      return fix && offer("workflows:control", "Recover", (id) => recoverWorkflow(id, { revision }), workflowId);
    case "FAILING":
      return h("a", { href: withQuery("#/tasks", { queue_id: queueId }) }, "See tasks");
    case "NO_WORKER":
    case "WORKER_LOST":
    case "WRONG_VERSION":
    case "WORKERS_BUSY":
      return h("a", { href: "#/workers" }, "See workers");
    case "QUARANTINED":
      return h("a", { href: "#/attention" }, "See quarantine");
  }
}
