import { get, path, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural, words } from "../core/format.js";
import { button, facts, failure, idLink, json, link } from "../parts/text.js";
import { action, ask } from "./dialog.js";
import { choice, jsonField, optional, reasonField, typedJson } from "./fields.js";

const AT_ONCE = 5;

/** What can be done to a task: the fields to ask for, and the request's body. */
const CONTROLS = {
  resolve: {
    done: "resolved",
    fields: () =>
      h(
        "fieldset",
        h("legend", "Check in the other system first. Did the effect happen?"),
        choice("outcome", "SUCCEEDED", "It happened", "The task succeeds.", { extra: jsonField("Result", "result") }),
        choice("outcome", "RETRY", "It did not happen: run it again", "The task gets one more attempt."),
        choice("outcome", "FAILED", "It did not happen: give up", "The task fails."),
      ),
    body: (_, { outcome, result }) => ({ outcome, result: outcome === "SUCCEEDED" ? typedJson(result) : undefined }),
  },
  retry: {
    done: "retried",
    fields: () => h("p", "A retry is a new task with the same input and fresh budgets."),
    // The key of a bulk retry: however many people press the button, there is one new task.
    body: (id) => ({ idempotency_key: `retry-of-${id}` }),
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

function send(verb, id, form) {
  return post(path`/v1/tasks/${id}/${verb}`, { ...CONTROLS[verb].body(id, form), reason: optional(form.reason) });
}

function control(verb, task) {
  const { fields, style } = CONTROLS[verb];
  ask({
    title: `${words(verb)} ${task.handler}`,
    content: [
      facts({ Task: idLink("tasks", task.id), "Business key": task.business_key }),
      verb === "resolve" && [failure(task.error), json("Input", task.input)],
      verb === "retry" && task.effect_uncertain && h("p.notice.warn", "Its effect may already have happened once."),
      fields(),
      reasonField(),
    ],
    confirm: `${words(verb)} task`,
    style,
    submit: async (form) => {
      const after = await send(verb, task.id, form);
      if (after.id !== task.id) location.hash = path`#/tasks/${after.id}`;
      if (after.cancel_requested && after.state === "RUNNING") return "The worker has been asked to stop the task.";
      return `The ${after.id === task.id ? "task" : "retry"} is ${after.state.toLowerCase()}.`;
    },
  });
}

/** Acts on the very tasks that the dry run counted: one that comes to match later was not what the person judged. */
const controlAll = action(async (verb, filter) => {
  const { fields, style, done } = CONTROLS[verb];
  const outcome = verb === "resolve" ? "RETRY" : undefined; // Even a dry run needs one.
  const { task_ids: left, skipped, next_cursor } = await post(`/v1/tasks/${verb}`, { filter, dry_run: true, outcome });
  const total = left.length;
  ask({
    title: `${words(verb)} ${plural(total, "task")}`,
    content: [
      next_cursor && h("p.notice.idle", "More match. This takes the newest 1,000."),
      skipped > 0 && h("p.notice.idle", `${count(skipped)} more match, but cannot be ${done} in bulk.`),
      total > 0 && [fields(), reasonField()],
    ],
    confirm: `${words(verb)} ${plural(total, "task")}`,
    style,
    submit:
      total > 0 &&
      (async (form) => {
        const overtaken = await sendToEach(verb, left, form);
        return `${plural(total - overtaken, "task")} ${done}${overtaken ? `; ${count(overtaken)} had changed meanwhile` : ""}.`;
      }),
  });
});

/** Takes ids off `left` as they are done, so that a second try goes on from there. Counts those that were refused. */
async function sendToEach(verb, left, form) {
  let overtaken = 0;
  const tolerate = (error) => {
    if (error.code !== "CONFLICT") throw error;
    overtaken += 1;
  };
  while (left.length) {
    await Promise.all(left.slice(0, AT_ONCE).map((id) => send(verb, id, form).catch(tolerate)));
    left.splice(0, AT_ONCE);
  }
  return overtaken;
}
