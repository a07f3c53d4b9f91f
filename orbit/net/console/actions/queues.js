import { get, path, put } from "../core/api.js";
import { h } from "../core/dom.js";
import { toNumber } from "../core/json.js";
import { action, ask } from "./dialog.js";
import { numberField, numberOrNull } from "./fields.js";

const queuePath = (queueId) => path`/v1/queues/${queueId}`;

export function pauseQueue(queueId) {
  ask({
    title: `Pause queue ${queueId}?`,
    content: h("p", "No task starts until it is resumed. Running tasks finish, and new ones are still accepted."),
    confirm: "Pause",
    submit: () => put(queuePath(queueId), { paused: true }).then(() => "The queue is paused."),
  });
}

export const resumeQueue = action(async (queueId) => {
  await put(queuePath(queueId), { paused: false });
  return "The queue is resumed.";
});

export const editQueue = action(async (queueId) => {
  await editLimits(`Limits of queue ${queueId}`, queuePath(queueId), {
    max_concurrency: ["Most tasks running at once"],
    max_starts_per_second: ["Most starts a second", { step: "any", min: 0.001 }],
    max_backlog: ["Largest backlog", { required: true, placeholder: null }],
    ageing_ms: ["Ageing, in milliseconds", { min: 1, placeholder: "Off" }],
  });
});

export const editNamespace = action(async () => {
  await editLimits("Namespace quota", "/v1/namespace", {
    max_concurrency: ["Most tasks running at once, in all queues"],
  });
});

/** Sends only what was edited, so that it does not undo what someone else has changed meanwhile. */
async function editLimits(title, target, limits) {
  const current = await get(target);
  const before = (name) => toNumber(current[name]);
  ask({
    title,
    content: Object.entries(limits).map(([name, [label, rules]]) => numberField(label, name, before(name), rules)),
    confirm: "Save",
    submit: async (form) => {
      const typed = Object.entries(form).map(([name, text]) => [name, numberOrNull(text)]);
      await put(target, Object.fromEntries(typed.filter(([name, value]) => value !== before(name))));
      return "The limits are saved.";
    },
  });
}
