import { newKey, path, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { can } from "../core/session.js";
import { button, buttons } from "../parts/text.js";
import { action, ask } from "./dialog.js";
import { optional, reasonField } from "./fields.js";

export function scheduleButtons({ name, paused }) {
  if (!can("schedules:write")) return null;
  return buttons(
    button("Run now", () => trigger(name)),
    paused ? button("Resume", () => resume(name)) : button("Pause", () => pause(name)),
  );
}

async function steer(name, verb, { reason }, outcome, body) {
  await post(path`/v1/schedules/${name}/${verb}`, { ...body, reason: optional(reason) });
  return outcome;
}

const resume = action((name) => steer(name, "resume", {}, "The schedule is resumed."));

function pause(name) {
  ask({
    title: `Pause schedule ${name}?`,
    content: [h("p", "Its ticks are skipped until it is resumed. Work that it has started goes on."), reasonField()],
    confirm: "Pause",
    submit: (form) => steer(name, "pause", form, "The schedule is paused."),
  });
}

function trigger(name) {
  const body = { idempotency_key: newKey() };
  ask({
    title: `Run schedule ${name} now?`,
    content: [h("p", "Its work starts even if it is paused, or if the last start is unfinished."), reasonField()],
    confirm: "Run now",
    submit: (form) => steer(name, "trigger", form, "The schedule's work is started.", body),
  });
}
