// The first page: what holds work up, then the history and state of every queue.

import { editNamespace } from "../actions/queues.js";
import { getAll } from "../core/api.js";
import { Feed, OFTEN } from "../core/feed.js";
import { duration } from "../core/format.js";
import { can } from "../core/session.js";
import { causeBadge, causeList } from "../parts/causes.js";
import { historyOf } from "../parts/history.js";
import { live, panel } from "../parts/panel.js";
import { table } from "../parts/table.js";
import { badge, button, empty, figure, heading, link, muted } from "../parts/text.js";

export function queuesPage({ signal, traffic }) {
  const holdups = new Feed(signal, OFTEN, () => getAll("/v1/holdups"));
  holdups.watch(() => traffic.redraw());
  const showHoldups = (found) => {
    const entries = found.flatMap(({ queue_id: queueId, causes }) => causes.map((cause) => ({ cause, queueId })));
    return entries.length ? causeList(entries, { namesQueue: true }) : !holdups.error && empty("Nothing is blocked.");
  };
  const showQueues = ({ queues }) => queueTable(queues, !holdups.error && !traffic.error && holdups.value);
  const [summary, handlers] = historyOf(signal);
  return [
    heading("Queues", { actions: can("queues:write") && button("Namespace quota", editNamespace) }),
    panel("What is holding work up", live(holdups, showHoldups)),
    summary,
    panel("All queues", live(traffic, showQueues, signal)),
    handlers,
  ];
}

/** Without current `holdups`, no queue is said to be well. */
function queueTable(queues, holdups) {
  if (!queues.length) return empty("This token can see no queue.");
  const oldestWait = (queue) => Math.max(0, ...Object.values(queue.priorities).map((level) => level.oldest_wait_ms));
  const status = ({ queue_id, paused, counts }) => {
    if (!holdups) return muted("Not known");
    if (paused) return badge("PAUSED");
    const holdup = holdups.find((each) => each.queue_id === queue_id);
    return holdup ? causeBadge(holdup.causes[0]) : badge(counts.running ? "FLOWING" : counts.ready ? "WAITING" : "CLEAR");
  };
  return table(queues, (queue) => queue.queue_id, {
    Queue: (queue) => link("queues", queue.queue_id),
    Status: status,
    "#Ready": (queue) => figure(queue.counts.ready),
    "#Delayed": (queue) => figure(queue.counts.delayed),
    "#Running": (queue) => figure(queue.counts.running),
    "#Uncertain": (queue) => figure(queue.counts.reconciling),
    "#Oldest wait": (queue) => (queue.counts.ready ? duration(oldestWait(queue)) : muted("–")),
  });
}
