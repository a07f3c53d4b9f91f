import { evidence, taskButtons } from "../actions/tasks.js";
import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed, OFTEN } from "../core/feed.js";
import { between, count, duration, handlerName, words } from "../core/format.js";
import { explanation } from "../parts/causes.js";
import { taskBadges } from "../parts/endings.js";
import { live, paged, panel, quiet } from "../parts/panel.js";
import { streamPanel } from "../parts/stream.js";
import {
  ago,
  badge,
  buttons,
  facts,
  failure,
  given,
  heading,
  idLink,
  json,
  link,
  muted,
  source,
  when,
} from "../parts/text.js";

const DONE = { CANCEL: "Asked to cancel", RESOLVE: "Resolved", RETRY: "Retried", DISMISS: "Dismissed" };
const RESOLVED_AS = { SUCCEEDED: "it happened", FAILED: "it did not happen", RETRY: "run it again" };

export function taskPage({ signal, id }) {
  const target = path`/v1/tasks/${id}`;
  const feed = new Feed(signal, OFTEN, async (last) => {
    if (last?.task.state === "SUCCEEDED") return last;
    const [task, why] = await Promise.all([get(target), get(`${target}/explain`)]);
    const retry = task.retried_as && (await get(path`/v1/tasks/${task.retried_as}`).catch(() => null));
    return { task, why, retry };
  });
  const attempts = paged(signal, `${target}/attempts`, {
    every: OFTEN,
    nothing: "It has not started.",
    render: attemptList,
  });
  return [
    live(feed, summary),
    h(
      "div.columns",
      h(
        "div.stack",
        panel("Attempts", attempts),
        streamPanel(signal, target),
        quiet(feed, ({ task }) => panel("Data", data(task))),
      ),
      quiet(feed, ({ task }) => panel("Details", details(task))),
    ),
  ];
}

function summary({ task, why, retry }) {
  const isWaiting = why.causes.length > 0;
  return [
    heading(handlerName(task.handler), {
      beside: taskBadges(task),
      below: ["Task ", h("code", task.id)],
      actions: task.state !== "RECONCILING" && buttons(taskButtons(task)),
    }),
    (task.retried_as || ["retry", "workflow"].includes(task.source.kind)) && relatives(task, retry),
    isWaiting && panel("Why it is not running", explanation(why, { queueId: task.queue_id })),
    !isWaiting && task.error && panel("Error", failure({ ...task.error, traceback: null })),
    actionPanel(task),
  ];
}

function relatives(task, retry) {
  return h(
    "div.notice.idle",
    task.source.kind === "retry" && h("p", source(task.source)),
    task.source.kind === "workflow" && h("p", "A step of workflow ", idLink("workflows", task.source.id)),
    task.retried_as && h("p.title", "Retried as ", idLink("tasks", task.retried_as), retry && taskBadges(retry)),
  );
}

/** A task that an earlier release stored has only its last resolution. */
function actionPanel({ interventions, resolution }) {
  const isListed = !resolution || interventions.some(({ action }) => action === "RESOLVE");
  const all = isListed ? interventions : [{ ...resolution, action: "RESOLVE" }, ...interventions];
  const item = ({ action, outcome, by, reason, at }) =>
    h(
      "li",
      h("div.title", h("strong", `${DONE[action]} by ${by}`, outcome && `: ${RESOLVED_AS[outcome]}`), muted(when(at))),
      reason ? h("p", reason) : muted("No reason was given."),
    );
  return all.length > 0 && panel("What people did", h("ol.rows", all.map(item)));
}

function attemptList(attempts) {
  const item = (attempt) =>
    h(
      "li",
      { "data-key": attempt.generation },
      h(
        "div.title",
        h("strong", `Attempt ${attempt.generation}`),
        badge(attempt.state),
        muted(
          ago(attempt.authorized_at),
          ` for ${between(attempt.authorized_at, attempt.ended_at)} on ${attempt.worker}`,
        ),
      ),
      failure(attempt.error, { open: attempt === attempts.at(-1) }),
    );
  return h("ol.rows", attempts.map(item));
}

function data(task) {
  return [given(task), evidence(task), task.state === "SUCCEEDED" && json("Result", task.result)];
}

function details({ policy, ...task }) {
  return facts({
    Queue: link("queues", task.queue_id),
    "Handler version": task.handler_version,
    Priority: words(task.priority_level),
    Safety: words(policy.safety),
    Attempts: `${count(task.attempt_count)} of ${count(policy.max_attempts)}`,
    "Attempt timeout": duration(policy.attempt_timeout_ms),
    "Total timeout": policy.total_timeout_ms && duration(policy.total_timeout_ms),
    "Business key": task.business_key,
    "Mutex key": task.mutex_key,
    "Fairness key": task.fairness_key,
    "Idempotency key": task.idempotency_key,
    Source: source(task.source),
    Cancel: task.cancel_requested && "Requested",
    Created: when(task.created_at),
    Due: when(task.next_attempt_at),
    "Start by": when(task.start_by),
    Completed: when(task.completed_at),
  });
}
