import { newKey, path, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { action, ask } from "./dialog.js";
import { choice, field, jsonField, optional, reasonField, typedJson } from "./fields.js";

async function steer(id, verb, { reason }, body) {
  const { state } = await post(path`/v1/workflows/${id}/${verb}`, { ...body, reason: optional(reason) });
  return `The workflow is ${state.toLowerCase()}.`;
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
    submit: (form) => steer(id, "cancel", form, { force: form.force === "yes" }),
  });
}

/** With no `step`, retries every step that failed. The node refuses if that step or `revision` is out of date. */
export function recoverWorkflow(id, { step, revision }) {
  const seen = { activation: step?.activation, compensation: step?.compensation, revision, idempotency_key: newKey() };
  const ways = h(
    "fieldset",
    h("legend", "Earlier activations stay in the history."),
    choice("action", "RETRY", "Run it again", "Mend the cause first.", { checked: true }),
    (step?.child_id || step?.items) &&
      choice("action", "RESTART", "Start it over", "Each failed child workflow begins again, and repeats its steps."),
    choice("action", "SKIP", "Skip it", "Later steps get the output that you give.", {
      extra: jsonField("Output", "output"),
    }),
  );
  const everything = h(
    "p",
    "Every step that failed runs again, even one that may have taken effect, so mend the cause first. To skip a step, choose it among the steps.",
  );
  ask({
    title: step ? `Recover step ${step.name}` : "Recover this workflow",
    content: [
      step?.effect_uncertain && h("p.notice.warn", "Its effect may already have happened once."),
      step?.state === "ACTIVE" &&
        step.task_id &&
        h("p.notice.warn", "Its task may be running, and may still take effect."),
      step ? ways : everything,
      reasonField(),
    ],
    confirm: "Recover",
    submit: (form) => {
      const output = form.action === "SKIP" ? typedJson(form.output) : undefined;
      return steer(id, "recover", form, { step: step?.name, action: form.action, output, ...seen });
    },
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

export function sendSignal(id, { name, correlationKey } = {}) {
  let key = newKey();
  ask({
    title: "Send a signal",
    content: [
      field("Name", "name", { required: true, value: name }),
      field("Correlation key (optional)", "correlation_key", { value: correlationKey }),
      jsonField("Payload", "payload"),
    ],
    confirm: "Send",
    submit: async (form) => {
      const signal = await post(path`/v1/workflows/${id}/signals`, {
        name: form.name,
        correlation_key: optional(form.correlation_key),
        payload: typedJson(form.payload),
        idempotency_key: key,
      });
      key = newKey();
      if (signal.state === "REJECTED") throw new Error(`The signal was rejected: ${signal.reason}.`);
      return `The signal is ${signal.state.toLowerCase()}.`;
    },
  });
}
