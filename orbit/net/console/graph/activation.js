// How one run of a step, of its undo or of a map's item is told, in a graph and in code alike.

import { h } from "../core/dom.js";
import { between, count, sentence, words } from "../core/format.js";
import { ago, badge, idLink, muted, prose } from "../parts/text.js";

const DONE = {
  PAUSE: "Paused",
  RESUME: "Resumed",
  CANCEL: "Cancel requested",
  RETRY: "Retried",
  SKIP: "Skipped",
  RESTART: "Started over",
  RESOLVE: "Resolved",
  DISMISS: "Dismissed",
};

export function stateOf(activation) {
  if (!activation) return "NOT_REACHED";
  const { state, compensation, effect_uncertain, needs_attention, skipped } = activation;
  if (skipped) return compensation ? "UNDO_SKIPPED" : "SKIPPED_BY_HAND";
  if (state === "ACTIVE" && needs_attention) return effect_uncertain ? "UNCERTAIN" : "NEEDS_A_PERSON";
  if (!compensation) return state;
  return { ACTIVE: "COMPENSATING", SUCCEEDED: "COMPENSATED" }[state] ?? "COMPENSATION_FAILED";
}

export function stateBadges(activation) {
  const state = stateOf(activation);
  return [badge(state), state !== "UNCERTAIN" && activation?.effect_uncertain && [" ", badge("UNCERTAIN")]];
}

export function intervention({ action, by, reason, at }, subject) {
  return [
    `${DONE[action] ?? words(action)}${subject ? ` (${subject})` : ""} by `,
    h("strong", by),
    reason && `: ${reason}`,
    " ",
    muted(ago(at)),
  ];
}

export function trouble(activation) {
  return (
    activation.trouble &&
    h("p.notice.warn", prose(sentence(`its child needs a person, since ${activation.trouble.message}`)))
  );
}

export function work({ task_id, child_id }) {
  return child_id ? ["Workflow ", idLink("workflows", child_id)] : task_id && ["Task ", idLink("tasks", task_id)];
}

export function activationFacts(activation) {
  const { items, ended_at, skipped } = activation;
  return {
    "Correlation key": activation.correlation_key,
    Work: work(activation),
    Rounds: ["POLL", "LOOP"].includes(activation.kind) && !skipped && count(activation.rounds),
    Items: items && itemCounts(items),
    [ended_at ? "Took" : "Active for"]: !skipped && between(activation.started_at, ended_at),
    Wakes: !ended_at && ago(activation.wake_at),
    Deadline: !ended_at && ago(activation.deadline),
  };
}

function itemCounts({ started, succeeded, failed, uncertain, needs_attention }) {
  const others = Object.entries({ failed, uncertain, "waiting for a person": needs_attention });
  return [["started", started], ["succeeded", succeeded], ...others.filter(([, number]) => number > 0)]
    .map(([name, number]) => `${count(number)} ${name}`)
    .join(", ");
}
