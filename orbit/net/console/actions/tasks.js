import { get, newKey, path, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { handlerName, standing, words } from "../core/format.js";
import { can } from "../core/session.js";
import { button, facts, failure, given, idLink, json } from "../parts/text.js";
import { action, ask } from "./dialog.js";
import { choice, jsonField, optional, reasonField, typedJson } from "./fields.js";
import { valueFields } from "./schema.js";

const AFTER_CANCEL = {
  CANCELLED: ["cancelled", "good"],
  RUNNING: ["asked to stop, but still running, and may yet succeed", "warn"],
  RECONCILING: ["left with an unknown outcome, which someone must resolve", "warn"],
  SUCCEEDED: ["succeeded in spite of the cancel", "bad"],
  FAILED: ["failed, and not cancelled", "warn"],
};

/** What can be done to a task: the fields to ask for, the request's body, and the words and tone of the outcome. */
export const CONTROLS = {
  resolve: {
    outcome: ({ state }) => [`resolved, and now ${state.toLowerCase()}`, "good"],
    fields: (task, typed) =>
      h(
        "fieldset",
        h("legend", "Check in the other system first. Did the effect happen?"),
        choice("outcome", "SUCCEEDED", "It happened", "The task succeeds.", {
          extra: typed?.element ?? jsonField("Result", "result"),
        }),
        !task?.completed_at &&
          choice("outcome", "RETRY", "It did not happen: run it again", "The task gets one more attempt."),
        choice("outcome", "FAILED", "It did not happen: give up", "The task fails."),
      ),
    body: ({ outcome, result }, typed) => ({
      outcome,
      result: outcome === "SUCCEEDED" ? (typed?.read() ?? typedJson(result)) : undefined,
    }),
  },
  retry: {
    outcome: () => ["retried", "good"],
    fields: () => h("p", "A retry is a new task with the same input and fresh budgets."),
  },
  dismiss: {
    outcome: () => ["dismissed", "good"],
    fields: () => h("p", "A dismissed task stays failed, and no longer needs attention."),
  },
  cancel: {
    outcome: ({ state }) => AFTER_CANCEL[state],
    style: "danger",
    fields: () =>
      h("p", "A waiting task never runs. A running one is interrupted, which can leave its outcome unknown."),
  },
};

/** What the node would accept for the task as it is. */
function verbsFor(task) {
  if (task.state === "RECONCILING") return ["resolve"];
  const isAskedToStop = task.cancel_requested && task.interventions.at(-1)?.action === "CANCEL";
  if (!task.completed_at) return isAskedToStop ? [] : ["cancel"];
  return [
    task.effect_uncertain && "resolve",
    task.state !== "SUCCEEDED" && !task.retried_as && task.source.kind !== "workflow" && "retry",
    task.needs_attention && !task.effect_uncertain && "dismiss",
  ].filter(Boolean);
}

export function taskButtons(task) {
  const offer = (verb) => button(verb === "cancel" ? "Cancel task" : words(verb), () => control(verb, task));
  return can("tasks:control") && verbsFor(task).map(offer);
}

export const controlTask = action(async (verb, id) => {
  const task = await get(path`/v1/tasks/${id}`);
  if (verbsFor(task).includes(verb)) return control(verb, task);
  const last = task.interventions.at(-1);
  throw new Error(
    `There is nothing to ${verb}: the task is ${task.state}${last ? `, after a ${last.action.toLowerCase()} by ${last.by}` : ""}.`,
  );
});

export const resolveTask = (id) => controlTask("resolve", id);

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

export function bodyOf(verb, form, typed) {
  return { ...CONTROLS[verb].body?.(form, typed), reason: optional(form.reason) };
}

/** What a handler left for whoever must find out what it did. */
export function evidence(task) {
  return [
    task.notes.map((note, index) => json(`Note ${index + 1}, from attempt ${note.generation}`, note.value)),
    task.progress !== null && json("Progress", task.progress),
  ];
}

/** A form for the result, if the task is a step whose type can be read. The node checks the result either way. */
async function resultFields({ id, source }) {
  if (source.kind !== "workflow" || !can("workflows:read")) return undefined;
  const target = path`/v1/workflows/${source.id}`;
  const { items } = await get(`${target}/${(await get(target)).is_code ? "calls" : "steps"}`, { limit: 100 });
  const schema = items.find((step) => step.task_id === id && step.kind === "TASK")?.output_schema;
  return schema ? valueFields("Result", schema) : undefined;
}

/** It names the attempt that the dialog shows, so the node refuses it if a colleague was first. */
async function control(verb, task) {
  const typed = verb === "resolve" ? await resultFields(task).catch(() => undefined) : undefined;
  const { fields, style } = CONTROLS[verb];
  const seen = {
    generation: verb === "resolve" ? task.attempt_count : undefined,
    idempotency_key: ["resolve", "retry"].includes(verb) ? newKey() : undefined,
  };
  ask({
    title: `${words(verb)} ${handlerName(task.handler)}`,
    content: [
      facts({ Task: idLink("tasks", task.id), "Business key": task.business_key }),
      verb === "resolve" && [failure(task.error), given(task), evidence(task)],
      verb === "retry" && task.effect_uncertain && h("p.notice.warn", "Its effect may already have happened once."),
      fields(task, typed),
      reasonField(),
    ],
    confirm: `${words(verb)} task`,
    style,
    submit: async (form) => {
      const after = await post(path`/v1/tasks/${task.id}/${verb}`, { ...bodyOf(verb, form, typed), ...seen });
      if (after.id !== task.id) location.hash = path`#/tasks/${after.id}`;
      if (verb === "dismiss") return `The task is dismissed, by ${after.dismissal.by}.`;
      if (verb === "cancel") return cancelOutcome(after);
      return `The ${after.id === task.id ? "task" : "retry"} ${standing(after.state)}.`;
    },
  });
}

function cancelOutcome({ state }) {
  if (state === "CANCELLED") return "The task is cancelled.";
  if (state === "RUNNING") return ["The worker has been asked to stop the task, which may still succeed.", "warn"];
  if (state === "RECONCILING") throw new Error("Too late: the task has run, and its outcome is unknown. Resolve it.");
  throw new Error(`Too late: the task had already ${state.toLowerCase()}.`);
}
