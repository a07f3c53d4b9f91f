import { editQueue, pauseQueue, resumeQueue } from "../actions/queues.js";
import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed, OFTEN } from "../core/feed.js";
import { duration, limit } from "../core/format.js";
import { can } from "../core/session.js";
import { explanation } from "../parts/causes.js";
import { historyOf, tally } from "../parts/history.js";
import { live, panel, quiet } from "../parts/panel.js";
import { table } from "../parts/table.js";
import { badge, button, buttons, facts, figure, heading, link, muted } from "../parts/text.js";

export function queuePage({ signal, id }) {
  const feed = new Feed(signal, OFTEN, async () => {
    const [queue, why] = await Promise.all([get(path`/v1/queues/${id}`), get(path`/v1/queues/${id}/explain`)]);
    return { queue, why };
  });
  return [
    live(feed, ({ queue, why }) => [
      header(queue),
      panel("What is holding work up", feed.error && !why.causes.length ? muted("Not known") : explanation(why, { queueId: id })),
      tallies(queue),
    ]),
    historyOf(signal, id),
    quiet(feed, ({ queue }) =>
      h("div.columns", panel("By priority", priorities(queue)), panel("Limits", limits(queue))),
    ),
  ];
}

function header({ queue_id: id, paused }) {
  return heading(id, {
    beside: paused && badge("PAUSED"),
    below: link("queues", "", "All queues"),
    actions:
      can("queues:write") &&
      buttons(
        button("Edit limits", () => editQueue(id)),
        paused ? button("Resume", () => resumeQueue(id)) : button("Pause", () => pauseQueue(id)),
      ),
  });
}

function tallies({ queue_id, counts }) {
  return h(
    "div.tallies",
    tally("Ready", counts.ready, { queue_id, state: "QUEUED" }),
    tally("Delayed", counts.delayed, { queue_id, state: "QUEUED" }),
    tally("Running", counts.running, { queue_id, state: "RUNNING" }),
    tally("Uncertain", counts.reconciling, { queue_id, state: "RECONCILING" }),
  );
}

function priorities(queue) {
  const levels = Object.entries(queue.priorities).map(([name, level]) => ({ name, ...level }));
  return table(levels.reverse(), (level) => level.name, {
    Priority: (level) => badge(level.name),
    "#Ready": (level) => figure(level.ready),
    "#Oldest wait": (level) => (level.ready ? duration(level.oldest_wait_ms) : muted("–")),
  });
}

function limits(queue) {
  return facts({
    "Running at once": limit(queue.max_concurrency),
    "Starts a second": limit(queue.max_starts_per_second),
    Backlog: limit(queue.max_backlog),
    Ageing: queue.ageing_ms === null ? "Off" : duration(queue.ageing_ms),
  });
}
