// The step that is chosen in the graph.

import { action, ask } from "../actions/dialog.js";
import { recoverWorkflow, sendSignal } from "../actions/workflows.js";
import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { between, count, words } from "../core/format.js";
import { table } from "../parts/table.js";
import { ago, badge, button, buttons, clipped, facts, failure, idLink, json } from "../parts/text.js";

const RECOVERABLE = ["ACTIVE", "FAILED", "TIMED_OUT"];

export function stepDetail(workflowId, { name, spec, state, latest, activations }) {
  const isWaitingForSignal = spec.signal && latest?.state === "ACTIVE" && !latest.compensation;
  const signal = { name: spec.signal, correlationKey: latest?.correlation_key };
  return h(
    "section.panel.stack.detail",
    { "aria-label": "Chosen step", "data-key": name },
    h("div.title", h("h2", name), badge(state)),
    facts({
      Kind: words(spec.kind),
      Handler: spec.handler,
      Calls: spec.definition,
      Signal: spec.signal,
      ...(latest && activationFacts(latest)),
      Earlier: activations.length > 1 && activations.slice(-6, -1).map((earlier) => [badge(earlier.state), " "]),
    }),
    failure(latest?.error),
    latest?.state === "SUCCEEDED" && json("Output", latest.output),
    buttons(
      isWaitingForSignal && button("Send this signal", () => sendSignal(workflowId, signal), "primary"),
      latest?.items?.failed > 0 && button("Failed items", () => showFailedItems(workflowId, name)),
      RECOVERABLE.includes(latest?.state) &&
        button("Retry or skip", () => recoverWorkflow(workflowId, { step: latest })),
    ),
  );
}

export function activationFacts(activation) {
  const { items, ended_at } = activation;
  return {
    "Correlation key": activation.correlation_key,
    Work: work(activation),
    Rounds: ["POLL", "LOOP"].includes(activation.kind) && count(activation.rounds),
    Items:
      items && `${count(items.started)} started, ${count(items.succeeded)} succeeded, ${count(items.failed)} failed`,
    [ended_at ? "Took" : "Active for"]: between(activation.started_at, ended_at),
    Wakes: !ended_at && ago(activation.wake_at),
    Deadline: !ended_at && ago(activation.deadline),
  };
}

function work({ task_id, child_id }) {
  return child_id ? ["Workflow ", idLink("workflows", child_id)] : task_id && ["Task ", idLink("tasks", task_id)];
}

const showFailedItems = action(async (workflowId, step) => {
  const { items, next_cursor } = await get(path`/v1/workflows/${workflowId}/items`, {
    step,
    state: "FAILED",
    limit: 100,
  });
  ask({
    title: `${next_cursor ? "The first failed" : "Failed"} items of ${step}`,
    content: table(items, (item) => item.index, {
      Item: (item) => count(item.index),
      Work: work,
      Error: (item) => clipped(item.error?.message),
    }),
  });
});
