// One instance: why it waits, its graph or its code's steps beside its timeline, its signals and its data.

import { cancelWorkflow, pauseWorkflow, resumeWorkflow, sendSignal } from "../actions/workflows.js";
import { blockedPanel, codePanels } from "../code/panels.js";
import { get, path } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { Feed, OFTEN } from "../core/feed.js";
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
  feed.watch(() => {
    if (feed.value && !body.hasChildNodes()) body.append(sections(signal, feed));
  });
  return [live(feed, summary), body];
}

function sections(signal, feed) {
  const { id, is_code } = feed.value.workflow;
  const progress = is_code ? feed : progressFeed(signal, feed);
  const detail = h("div.live");
  const signals = paged(signal, path`/v1/workflows/${id}/signals`, {
    limit: 10,
    nothing: "None has been sent.",
    render: signalList,
  });
  return h(
    "div.columns.flow",
    h(
      "div.stack",
      is_code ? codePanels(signal, id) : graphPanel(id, progress, detail),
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

function graphPanel(id, progress, detail) {
  return panel(
    "Steps",
    live(progress, () => null),
    graphView(progress, (step) => patch(detail, step && stepDetail(id, step))),
  );
}

function summary({ workflow, why }) {
  const { id, state } = workflow;
  // A cause with a fix is worth more than the twenty steps that merely wait.
  const waits = why.causes.filter(({ code }) => code !== "BLOCKED");
  const causes = waits.toSorted((one, other) => !one.fix - !other.fix).slice(0, MOST_CAUSES);
  return [
    heading(workflow.definition, {
      beside: workflowBadges(workflow),
      below: [workflow.business_key && `${workflow.business_key} · `, `Version ${workflow.version} · `, h("code", id)],
      actions:
        !workflow.completed_at &&
        buttons(
          button("Send signal", () => sendSignal(id)),
          state === "RUNNING" && button("Pause", () => pauseWorkflow(id)),
          state === "PAUSED" && button("Resume", () => resumeWorkflow(id), "primary"),
          button("Cancel workflow", () => cancelWorkflow(id)),
        ),
    }),
    workflow.blocked && blockedPanel(workflow, why.causes),
    causes.length > 0 &&
      panel(
        state === "FAILED" ? "Why it stopped" : "What it is waiting for",
        explanation({ causes }, { workflowId: id, revision: workflow.revision }),
      ),
  ];
}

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
        muted(ago(signal.created_at)),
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
