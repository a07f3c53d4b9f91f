import { get, newKey, path, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural, words } from "../core/format.js";
import { button, facts, failure, given, idLink, json, link } from "../parts/text.js";
import { action, ask } from "./dialog.js";
import { choice, jsonField, optional, reasonField, typedJson } from "./fields.js";

/** What can be done to a task: the fields to ask for, and the request's body. */
const CONTROLS = {
  resolve: {
    done: "resolved",
    fields: (task) =>
      h(
        "fieldset",
        h("legend", "Check in the other system first. Did the effect happen?"),
        choice("outcome", "SUCCEEDED", "It happened", "The task succeeds.", { extra: jsonField("Result", "result") }),
        !task?.completed_at &&
          choice("outcome", "RETRY", "It did not happen: run it again", "The task gets one more attempt."),
        choice("outcome", "FAILED", "It did not happen: give up", "The task fails."),
      ),
    body: ({ outcome, result }) => ({ outcome, result: outcome === "SUCCEEDED" ? typedJson(result) : undefined }),
  },
  retry: {
    done: "retried",
    fields: () => h("p", "A retry is a new task with the same input and fresh budgets."),
    body: () => ({}),
  },
  cancel: {
    done: "cancelled",
    style: "danger",
    fields: () =>
      h("p", "A waiting task never runs. A running one is interrupted, which can leave its outcome unknown."),
    body: () => ({}),
  },
};
const VERBS = { RECONCILING: "resolve", FAILED: "retry", CANCELLED: "retry", QUEUED: "cancel", RUNNING: "cancel" };

export function taskButton(task) {
  const verb = VERBS[task.state];
  return [task.completed_at && task.effect_uncertain && button("Resolve", () => control("resolve", task)), offer(verb, task)];
}

function offer(verb, task) {
  if (task.retried_as) return link("tasks", task.retried_as, "Open its retry");
  if (verb === "retry" && task.source.kind === "workflow") return link("workflows", task.source.id, "Open workflow");
  return verb && button(verb === "cancel" ? "Cancel task" : words(verb), () => control(verb, task));
}

export function bulkButton(filter) {
  const verb = VERBS[filter.state];
  return verb && button(`${words(verb)} all that match`, () => controlAll(verb, filter));
}

export const resolveTask = action(async (id) => {
  const task = await get(path`/v1/tasks/${id}`);
  if (task.state !== "RECONCILING") return `The task is ${task.state} by now, so there is nothing to resolve.`;
  control("resolve", task);
});

export function release({ id, kind }) {
  ask({
    title: `Release this ${kind}?`,
    content: [h("p", "Mend its row or the fault first, or it will be set aside again."), reasonField()],
    confirm: "Release",
    submit: async ({ reason }) => {
      await post(path`/v1/quarantine/${id}/release`, { reason: optional(reason) });
      return `The ${kind} is released.`;
    },
  });
}

function bodyOf(verb, form) {
  return { ...CONTROLS[verb].body(form), reason: optional(form.reason) };
}

/** What a handler left for whoever must find out what it did. */
export function evidence(task) {
  return [
    task.notes.map((note, index) => json(`Note ${index + 1}, from attempt ${note.generation}`, note.value)),
    task.progress !== null && json("Progress", task.progress),
  ];
}

/** It names the attempt that the dialog shows, so the node refuses it if a colleague was first. */
function control(verb, task) {
  const { fields, style } = CONTROLS[verb];
  const seen = {
    generation: verb === "resolve" ? task.attempt_count : undefined,
    idempotency_key: verb === "cancel" ? undefined : newKey(),
  };
  ask({
    title: `${words(verb)} ${task.handler}`,
    content: [
      facts({ Task: idLink("tasks", task.id), "Business key": task.business_key }),
      verb === "resolve" && [failure(task.error), given(task), evidence(task)],
      verb === "retry" && task.effect_uncertain && h("p.notice.warn", "Its effect may already have happened once."),
      fields(task),
      reasonField(),
    ],
    confirm: `${words(verb)} task`,
    style,
    submit: async (form) => {
      const after = await post(path`/v1/tasks/${task.id}/${verb}`, { ...bodyOf(verb, form), ...seen });
      if (after.id !== task.id) location.hash = path`#/tasks/${after.id}`;
      if (after.cancel_requested && after.state === "RUNNING") return "The worker has been asked to stop the task.";
      return `The ${after.id === task.id ? "task" : "retry"} is ${after.state.toLowerCase()}.`;
    },
  });
}

/** Acts on the very tasks that the dry run counted: one that changes later is not what the person judged. */
const controlAll = action(async (verb, filter) => {
  const { fields, style, done } = CONTROLS[verb];
  const outcome = verb === "resolve" ? "FAILED" : undefined; // Even a dry run needs one.
  const counted = await everyPage(verb, { filter, dry_run: true, outcome });
  const total = counted.items.filter((item) => item.changed).length;
  const skipped = counted.items.length - total;
  const seen = { filter, as_of: counted.as_of, idempotency_key: newKey() };
  ask({
    title: `${words(verb)} ${plural(total, "task")}`,
    content: [
      skipped > 0 && h("p.notice.idle", `${count(skipped)} more match, but cannot be ${done} in bulk.`),
      total > 0 && [fields(), reasonField()],
    ],
    confirm: `${words(verb)} ${plural(total, "task")}`,
    style,
    submit: total > 0 && (async (form) => report(verb, total, await everyPage(verb, { ...bodyOf(verb, form), ...seen }))),
  });
});

async function everyPage(verb, body) {
  const pages = [await post(`/v1/tasks/${verb}`, body)];
  while (pages.at(-1).next_cursor) {
    pages.push(await post(`/v1/tasks/${verb}`, { ...body, cursor: pages.at(-1).next_cursor }));
  }
  return { as_of: pages[0].as_of, items: pages.flatMap((page) => page.items) };
}

function report(verb, total, { items }) {
  const changed = items.filter((item) => item.changed);
  const stopping = changed.filter((item) => verb === "cancel" && item.state !== "CANCELLED").length;
  const left = total - changed.length;
  const reason = items.find((item) => !item.changed)?.reason ?? "it no longer matches";
  const parts = [
    `${plural(changed.length - stopping, "task")} ${CONTROLS[verb].done}`,
    stopping > 0 && `${count(stopping)} asked to stop, which may still succeed`,
    left > 0 && `${count(left)} left alone, one because ${reason}`,
  ];
  return `${parts.filter(Boolean).join("; ")}.`;
}
