import { newKey, path, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { sentence, standing } from "../core/format.js";
import { json } from "../parts/text.js";
import { action, ask } from "./dialog.js";
import { choice, optional, reasonField } from "./fields.js";
import { valueFields } from "./schema.js";

const control = (id, verb, { reason }, body) =>
  post(path`/v1/workflows/${id}/${verb}`, { ...body, reason: optional(reason) });

const steer = async (...request) => `The workflow ${standing((await control(...request)).state)}.`;

/** Throws if the cancel did not decide how the workflow ends. */
function cancelOutcome({ state, ending, is_code }, force) {
  if (state === "CANCELLED") return "The workflow is cancelled.";
  if (state === "SUCCEEDED") throw new Error("Too late: the workflow had already succeeded. Nothing was undone.");
  if (state === "FAILED") throw new Error("Too late: the workflow had already failed.");
  if (ending === "FAILED" && force) return "Its running tasks are being interrupted. It will still end as failed.";
  if (ending === "FAILED") throw new Error("Too late: the workflow was already failing, and will end as failed.");
  return is_code && !ending
    ? "Its code has been asked to stop, and decides how the workflow ends."
    : "The workflow is not cancelled yet: it waits for what is in flight, and then runs its compensations.";
}

export function pauseWorkflow(id) {
  ask({
    title: "Pause this workflow?",
    content: [h("p", "Nothing new starts. Results and signals are still collected, and deadlines run."), reasonField()],
    confirm: "Pause",
    submit: (form) => steer(id, "pause", form),
  });
}

export const resumeWorkflow = action((id) => steer(id, "resume", {}));

export function cancelWorkflow(id) {
  ask({
    title: "Cancel this workflow?",
    content: [
      h("p", "It settles what is in flight, runs its compensations and ends. It cannot be recovered afterwards."),
      h(
        "fieldset",
        h("legend", "Running tasks that are not idempotent"),
        choice("force", "", "Let them finish", "Their outcome will be known.", { checked: true }),
        choice("force", "yes", "Interrupt them", "Someone will have to resolve each."),
      ),
      reasonField(),
    ],
    confirm: "Cancel workflow",
    style: "danger",
    submit: async (form) =>
      cancelOutcome(await control(id, "cancel", form, { force: Boolean(form.force) }), form.force),
  });
}

/** With no `step`, retries every step that failed. The node refuses if that step or `revision` is out of date. */
export function recoverWorkflow(id, { step, revision, canRetry = true }) {
  const output = step && !step.compensation && valueFields("Output", step.output_schema);
  const seen = { activation: step?.activation, compensation: step?.compensation, revision, idempotency_key: newKey() };
  const skipHint = step?.compensation
    ? "Nothing is undone: the step's effect stays, unless you have undone it yourself."
    : "Later steps get the output that you give.";
  const ways = h(
    "fieldset",
    h("legend", "Earlier activations stay in the history."),
    canRetry && choice("action", "RETRY", "Run it again", "Mend the cause first.", { checked: true }),
    canRetry &&
      !step?.compensation &&
      (step?.child_id || step?.items) &&
      choice("action", "RESTART", "Start it over", "Each failed child workflow begins again, and repeats its steps."),
    choice("action", "SKIP", "Skip it", skipHint, {
      extra: output?.element,
      checked: !canRetry,
    }),
  );
  const everything = h(
    "p",
    "Every step that failed runs again, even one that may have taken effect, so mend the cause first. To skip a step, choose it among the steps.",
  );
  ask({
    title: step ? `Recover ${step.compensation ? "the undo of" : "step"} ${step.name}` : "Recover this workflow",
    content: [
      step?.effect_uncertain && h("p.notice.warn", "Its effect may already have happened once."),
      step?.state === "ACTIVE" &&
        (step.task_id || step.child_id) &&
        h("p.notice.warn", `Its ${step.child_id ? "child" : "task"} may be running, and may still take effect.`),
      step ? ways : everything,
      reasonField(),
    ],
    confirm: "Recover",
    submit: (form) => {
      const given = form.action === "SKIP" && output ? output.read() : undefined;
      return steer(id, "recover", form, { step: step?.name, action: form.action, output: given, ...seen });
    },
  });
}

export function correctOutput(id, { name, activation, output: before, output_schema }) {
  const request = { step: name, action: "SKIP", activation, idempotency_key: newKey() };
  const output = valueFields("Output", output_schema);
  ask({
    title: `Correct the output of ${name}`,
    content: [
      h("p", "The steps that could not use it run again with the new one."),
      json("As it is now", before),
      output.element,
      reasonField(),
    ],
    confirm: "Correct",
    submit: (form) => steer(id, "recover", form, { ...request, output: output.read() }),
  });
}

export function resolveWorkflow(id) {
  ask({
    title: "Mark this workflow as checked?",
    content: [
      h("p", "Some of its steps may have had their effect. Say so once you have dealt with each."),
      reasonField(),
    ],
    confirm: "Mark as checked",
    submit: (form) => control(id, "resolve", form).then(() => "The workflow is marked as checked."),
  });
}

export const retryCode = action(({ id, revision }) => steer(id, "recover", {}, { revision }));

export function acceptDifference({ id, revision, blocked }) {
  const seen = { revision, idempotency_key: newKey() };
  ask({
    title: "Accept the difference?",
    content: [
      h("p.notice.warn", sentence(blocked.message)),
      h("p", "The code gets the outcome of the call in the record. The call that it now asks for is not made."),
      reasonField(),
    ],
    confirm: "Accept",
    style: "danger",
    submit: (form) => steer(id, "recover", form, { force: true, ...seen }),
  });
}
