// The step that is chosen in the graph, and apart from it its undo.

import { sendSignal, waitOf } from "../actions/signals.js";
import { correctOutput, recoverWorkflow } from "../actions/workflows.js";
import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { can } from "../core/session.js";
import { button, buttons, facts, failure, json } from "../parts/text.js";
import { activationFacts, intervention, stateBadges, trouble, work } from "./activation.js";
import { itemButtons } from "./items.js";

const SHOWN_EARLIER = 5;

export function stepDetail(workflow, step) {
  const { name, spec, latest, undo, activations } = step;
  const earlier = (last) => activations.filter((each) => each !== last && each.compensation === last.compensation);
  const section = (label, title, activation, about, ...controls) =>
    h(
      "section.panel.stack.detail",
      { "aria-label": label, "data-key": `${label} ${name}` },
      h("div.title", h("h2", title), stateBadges(activation)),
      activation?.intervention && h("p", intervention(activation.intervention)),
      facts({ ...about, ...(activation && activationFacts(activation)) }),
      activation && [
        trouble(activation),
        failure(activation.error),
        activation.state === "SUCCEEDED" &&
          !(activation.skipped && activation.compensation) &&
          json("Output", activation.output),
        history(earlier(activation)),
        buttons(controls, activation.items && itemButtons(workflow.id, activation)),
      ],
    );
  const about = { Kind: words(spec.kind), Handler: spec.handler, Calls: spec.definition, Signal: spec.signal };
  return [
    section("Chosen step", name, latest, about, signalButton(workflow, step), recoverButton(workflow, step, latest)),
    undo &&
      section(
        "Its undo",
        `Undo of ${name}`,
        undo,
        { Handler: spec.compensate.handler ?? spec.compensate },
        recoverButton(workflow, step, undo),
      ),
  ];
}

function history(activations) {
  const row = (each) =>
    h(
      "li",
      { "data-key": each.id },
      h("div.title", `Activation ${each.activation}`, stateBadges(each), h("span.muted", work(each))),
      each.intervention && h("p", intervention(each.intervention)),
      failure(each.error),
      each.skipped && json("Output", each.output),
    );
  const shown = activations.slice(-SHOWN_EARLIER).reverse();
  return shown.length > 0 && h("details", h("summary", "Earlier activations"), h("ol.rows", shown.map(row)));
}

function signalButton({ id, actions }, { spec, latest }) {
  const isWaiting = spec.signal && latest?.state === "ACTIVE" && actions.includes("signal") && can("workflows:signal");
  return isWaiting && button("Send this signal", () => sendSignal(id, [waitOf(spec.signal, latest)]), "primary");
}

function recoverButton(workflow, { spec, isUsed }, activation) {
  if (!activation || !can("workflows:control")) return null;
  const { id, state, ending, actions, compensation_started, deadline } = workflow;
  const offer = (label, canRetry) => button(label, () => recoverWorkflow(id, { step: activation, canRetry }));
  if (activation.state === "ACTIVE") {
    const { items, compensation, child_id, effect_uncertain } = activation;
    if (items && (compensation || items.started > items.succeeded + items.failed)) return null;
    const isSafe = !child_id && !effect_uncertain && (compensation || !ending);
    return isSafe ? offer("Retry or skip", true) : offer("Skip", false);
  }
  if (activation.compensation) return activation.state !== "SUCCEEDED" && offer("Retry or skip", true);
  if (activation.skipped) {
    const isOpen = !ending || (state === "FAILED" && !compensation_started && !(Date.parse(deadline) <= Date.now()));
    return (
      isOpen && state !== "SUCCEEDED" && !isUsed && button("Correct the output", () => correctOutput(id, activation))
    );
  }
  const isRouted = spec.on_failure || (activation.state === "TIMED_OUT" && spec.on_timeout);
  const hasFailed =
    ["FAILED", "TIMED_OUT"].includes(activation.state) && !isRouted && !spec.tolerate?.includes(activation.state);
  return hasFailed && (!ending || (state === "FAILED" && actions.includes("recover"))) && offer("Retry or skip", true);
}
