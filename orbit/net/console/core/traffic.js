// Turns the counters of successive queue readings into rates and waits. The history lives in this tab.

import { getAll } from "./api.js";
import { Feed, OFTEN } from "./feed.js";
import { toNumber } from "./json.js";

const HISTORY_MS = 10 * 60_000;

/** Its value is `{ at, queues, history }`, where each entry of `history` is `{ at, byQueue }`. */
export function trafficFeed(signal) {
  return new Feed(signal, OFTEN, async (last) => {
    const queues = await getAll("/v1/queues");
    const at = Date.now();
    const earlier = new Map(last?.queues.map((queue) => [queue.queue_id, queue]));
    const byQueue = new Map(
      queues.map((queue) => [queue.queue_id, change(earlier.get(queue.queue_id), queue, at - last?.at)]),
    );
    const recent = last?.history.filter((entry) => entry.at > at - HISTORY_MS) ?? [];
    return { at, queues, history: [...recent, { at, byQueue }] };
  });
}

export function oldestWait(queue) {
  return Math.max(0, ...Object.values(queue.priorities).map((level) => level.oldest_wait_ms));
}

/** One queue's history, or with no name that of all together. A figure that is not known is NaN. */
export function series(history, queueId) {
  return history.map(({ at, byQueue }) => {
    const changes = queueId === undefined ? [...byQueue.values()] : [byQueue.get(queueId)].filter(Boolean);
    const total = (name) => {
      const known = changes.filter((each) => !Number.isNaN(each[name]));
      return known.length ? sum(known, name) : NaN;
    };
    return {
      at,
      succeeded: total("succeeded"),
      failed: total("failed"),
      ready: total("ready"),
      running: total("running"),
      meanWait: total("waited") / total("started"),
      oldestWait: Math.max(0, ...changes.map((each) => each.oldestWait)),
    };
  });
}

function change(before, after, elapsedMs) {
  const perSecond = (read) => {
    const growth = before ? read(after) - read(before) : NaN;
    return growth >= 0 && elapsedMs > 0 ? (1000 * growth) / elapsedMs : NaN; // Counters restart with the namespace.
  };
  return {
    succeeded: perSecond((queue) => queue.counts.succeeded),
    failed: perSecond((queue) => queue.counts.failed),
    started: perSecond((queue) => sum(Object.values(queue.priorities), "started")),
    waited: perSecond((queue) => sum(Object.values(queue.priorities), "wait_total_ms")),
    ready: after.counts.ready,
    running: after.counts.running,
    oldestWait: oldestWait(after),
  };
}

function sum(items, name) {
  return items.reduce((total, item) => total + toNumber(item[name]), 0);
}
