// One instance: why it waits, its graph or its code's steps beside its timeline, its signals and its data.

import { action } from "../actions/dialog.js";
import { dismissWorkflow } from "../actions/failed-workflows.js";
import { sendSignal, waitOf } from "../actions/signals.js";
import { cancelWorkflow, pauseWorkflow, resolveWorkflow, resumeWorkflow } from "../actions/workflows.js";
import { blockedPanel, codePanels } from "../code/panels.js";
import { get, path } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { Feed, OFTEN } from "../core/feed.js";
import { can } from "../core/session.js";
import { intervention } from "../graph/activation.js";
import { stepDetail } from "../graph/detail.js";
import { progressFeed } from "../graph/progress.js";
import { timeline } from "../graph/timeline.js";
import { graphView } from "../graph/view.js";
import { explanation } from "../parts/causes.js";
import { live, paged, panel, quiet } from "../parts/panel.js";
import { streamPanel } from "../parts/stream.js";
import { ago, badge, button, buttons, facts, given, heading, json, muted, source, when } from "../parts/text.js";
import { workflowBadges } from "./workflows.js";

const MOST_CAUSES = 4;

export function workflowPage({ signal, id }) {
  const target = path`/v1/workflows/${id}`;
  const feed = new Feed(signal, OFTEN, async () => {
    const [workflow, why] = await Promise.all([get(target), get(`${target}/explain`)]);
    return { workflow, why, mark: workflow.revision };
  });
  const body = h("div.stack");
  let progress;
  feed.watch(() => {
    if (!feed.value || progress) return;
    progress = feed.value.workflow.is_code ? feed : progressFeed(signal, feed);
    body.append(sections(signal, feed, progress));
    if (progress !== feed) progress.watch(() => progress.value && !progress.error && feed.redraw());
  });
  return [live(feed, (value) => summary(value, progress?.value?.steps)), body];
}

function sections(signal, feed, progress) {
  const { id, is_code } = feed.value.workflow;
  const detail = h("div.live.chosen");
  const signals = paged(signal, path`/v1/workflows/${id}/signals`, {
    limit: 10,
    nothing: "None has been sent.",
    render: signalList,
  });
  return h(
    "div.columns.flow",
    h(
      "div.stack",
      is_code ? codePanels(signal, id) : graphPanel(feed, progress, detail),
      streamPanel(signal, path`/v1/workflows/${id}`),
      panel("Signals", signals),
      quiet(feed, ({ workflow }) => panel("Data", data(workflow))),
    ),
    h(
      "div.stack",
      detail,
      panel("Timeline", timeline(signal, id, progress)),
      quiet(feed, ({ workflow }) => panel("Details", details(workflow))),
    ),
  );
}

function graphPanel(feed, progress, detail) {
  return panel(
    "Steps",
    live(progress, () => null),
    graphView(progress, (step) => patch(detail, step && stepDetail(feed.value.workflow, step))),
  );
}

function summary({ workflow, why }, steps) {
  const { id, state } = workflow;
  // A cause with a fix is worth more than the twenty steps that merely wait.
  const waits = why.causes.filter(({ code }) => code !== "BLOCKED");
  const causes = waits.toSorted((one, other) => !one.fix - !other.fix).slice(0, MOST_CAUSES);
  return [
    heading(workflow.definition, {
      beside: [
        workflowBadges(workflow),
        workflow.paused && state !== "PAUSED" && badge("PAUSED"),
        workflow.effect_uncertain && badge("UNCERTAIN"),
      ],
      below: [workflow.business_key && `${workflow.business_key} · `, `Version ${workflow.version} · `, h("code", id)],
      actions: controls(workflow, steps),
    }),
    workflow.blocked && blockedPanel(workflow, why.causes),
    causes.length > 0 &&
      panel(
        state === "FAILED" ? "Why it stopped" : "What it is waiting for",
        explanation({ causes }, { workflowId: id, revision: workflow.revision }),
      ),
    workflow.interventions.length > 0 &&
      panel(
        "What people did",
        h(
          "ul.acts",
          workflow.interventions.map((each) =>
            h("li", intervention(each, each.compensation ? `the undo of ${each.step}` : each.step)),
          ),
        ),
      ),
  ];
}

function controls({ id, actions, is_code, revision }, steps) {
  const offer = (name, label, act, style) =>
    actions.includes(name) &&
    can(name === "signal" ? "workflows:signal" : "workflows:control") &&
    button(label, () => act(id), style);
  const waits = graphWaits(steps);
  return buttons(
    is_code && offer("signal", "Send signal", signalCode),
    waits.length > 0 && offer("signal", "Send signal", () => sendSignal(id, waits)),
    offer("pause", "Pause", pauseWorkflow),
    offer("resume", "Resume", resumeWorkflow, "primary"),
    offer("cancel", "Cancel workflow", cancelWorkflow),
    offer("resolve", "Mark as checked", resolveWorkflow),
    offer("dismiss", "Dismiss", () => dismissWorkflow({ id, revision })),
  );
}

/** Those that are open, and then those that are still to come. */
function graphWaits(steps = new Map()) {
  const waiting = (state) => [...steps.values()].filter(({ spec, latest }) => spec.signal && latest?.state === state);
  return [...waiting("ACTIVE"), ...waiting(undefined)].map(({ spec, latest }) =>
    waitOf(spec.signal, latest ?? { output_schema: spec.schema }),
  );
}

const signalCode = action(async (id) => {
  const { items } = await get(path`/v1/workflows/${id}/calls`, { limit: 100 });
  const waits = items.filter(({ kind, state }) => kind === "SIGNAL" && state === "ACTIVE");
  sendSignal(
    id,
    waits.map((wait) => waitOf(wait.name, wait)),
    { takesOthers: true },
  );
});

function signalList(signals) {
  const item = (signal) =>
    h(
      "li",
      { "data-key": signal.id },
      h(
        "div.title",
        h("strong", signal.name),
        badge(signal.state),
        muted(signal.correlation_key),
        muted(signal.sent_by && `sent by ${signal.sent_by} `, ago(signal.created_at)),
      ),
      signal.reason && h("p", signal.reason),
      json("Payload", signal.payload),
    );
  return h("ol.rows", signals.map(item));
}

function data(workflow) {
  return [given(workflow), workflow.state === "SUCCEEDED" && json("Output", workflow.output)];
}

function details(workflow) {
  return facts({
    Source: source(workflow.source),
    "Idempotency key": workflow.idempotency_key,
    Started: when(workflow.created_at),
    Deadline: when(workflow.deadline),
    Completed: when(workflow.completed_at),
    Error: workflow.error?.message,
  });
}
