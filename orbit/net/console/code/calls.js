// A code workflow's steps and waits, a page at a time, on a time axis.

import { ask } from "../actions/dialog.js";
import { sendSignal, waitOf } from "../actions/signals.js";
import { recoverWorkflow } from "../actions/workflows.js";
import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { OFTEN } from "../core/feed.js";
import { between, duration } from "../core/format.js";
import { can } from "../core/session.js";
import { activationFacts, intervention, stateBadges, stateOf, trouble } from "../graph/activation.js";
import { paged } from "../parts/panel.js";
import { byId, table } from "../parts/table.js";
import { button, facts, failure, json, muted, toneOf, when } from "../parts/text.js";

export function calls(signal, workflowId) {
  return paged(signal, path`/v1/workflows/${workflowId}/calls`, {
    every: OFTEN,
    nothing: "Its code has asked for nothing since it began or restarted.",
    render: (steps) => callTable(workflowId, steps),
  });
}

function callTable(workflowId, steps) {
  const start = (step) => Date.parse(step.started_at);
  const end = (step) => (step.ended_at ? Date.parse(step.ended_at) : Math.max(Date.now(), start(step)));
  const first = Math.min(...steps.map(start));
  const length = Math.max(1, Math.max(...steps.map(end)) - first);
  const share = (ms) => `${(100 * ms) / length}%`;
  const place = (step) => `left: ${share(start(step) - first)}; width: ${share(end(step) - start(step))}`;
  const bar = (step) => h(`span.${toneOf(stateOf(step))}`, { style: place(step) });
  const newestFirst = steps.toSorted((one, other) => start(other) - start(one));
  return table(newestFirst, byId, {
    Step: (step) => [button(label(step), () => showCall(step), "name"), h("div", muted(step.line))],
    State: (step) => [stateBadges(step), step.intervention && h("div", intervention(step.intervention))],
    [`Over ${duration(length)}`]: (step) => h("div.axis", { title: step.started_at }, bar(step)),
    "#Took": (step) => between(step.started_at, step.ended_at),
    Actions: (step) => control(workflowId, step, steps),
  });
}

function label({ kind, name, compensation }) {
  const prefix = compensation ? "undo" : { SIGNAL: "signal", CALL: "child", START: "start", SEND: "send" }[kind];
  return prefix ? `${prefix} ${name}` : name;
}

function control(workflowId, step, steps) {
  if (step.kind === "SIGNAL" && step.state === "ACTIVE")
    return can("workflows:signal") && button("Send", () => sendSignal(workflowId, [waitOf(step.name, step)]));
  if (!can("workflows:control")) return null;
  if (step.needs_attention) return button("Skip", () => recoverWorkflow(workflowId, { step, canRetry: false }));
  // Undos run one at a time, so only the newest can be stuck.
  const isStuck = stateOf(step) === "COMPENSATION_FAILED" && step === steps.find(({ compensation }) => compensation);
  return isStuck && button("Retry or skip", () => recoverWorkflow(workflowId, { step }));
}

function showCall(step) {
  ask({
    title: label(step),
    content: [
      facts({ State: stateBadges(step), Line: step.line, Started: when(step.started_at), ...activationFacts(step) }),
      step.intervention && h("p", intervention(step.intervention)),
      trouble(step),
      failure(step.error),
      step.state === "SUCCEEDED" && json("Output", step.output),
    ],
  });
}
