// A code workflow's steps and waits, a page at a time, on a time axis.

import { ask } from "../actions/dialog.js";
import { recoverWorkflow, sendSignal } from "../actions/workflows.js";
import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { OFTEN } from "../core/feed.js";
import { between, duration } from "../core/format.js";
import { activationFacts } from "../graph/detail.js";
import { stateOf } from "../graph/progress.js";
import { paged } from "../parts/panel.js";
import { byId, table } from "../parts/table.js";
import { badge, button, facts, failure, json, muted, toneOf, when } from "../parts/text.js";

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
    State: (step) => badge(stateOf(step)),
    [`Over ${duration(length)}`]: (step) => h("div.axis", { title: step.started_at }, bar(step)),
    "#Took": (step) => between(step.started_at, step.ended_at),
    Actions: (step) => control(workflowId, step),
  });
}

function label({ kind, name, compensation }) {
  const prefix = compensation ? "undo" : { SIGNAL: "signal", CALL: "child", START: "start", SEND: "send" }[kind];
  return prefix ? `${prefix} ${name}` : name;
}

function control(workflowId, step) {
  if (step.kind === "SIGNAL" && step.state === "ACTIVE")
    return button("Send", () => sendSignal(workflowId, { name: step.name, correlationKey: step.correlation_key }));
  const isStuck = stateOf(step) === "COMPENSATION_FAILED";
  return isStuck && button("Retry or skip", () => recoverWorkflow(workflowId, { step }));
}

function showCall(step) {
  ask({
    title: label(step),
    content: [
      facts({ State: badge(stateOf(step)), Line: step.line, Started: when(step.started_at), ...activationFacts(step) }),
      failure(step.error),
      step.state === "SUCCEEDED" && json("Output", step.output),
    ],
  });
}
