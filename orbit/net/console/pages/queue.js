import { editQueue, pauseQueue, resumeQueue } from "../actions/queues.js";
import { get, path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed, OFTEN } from "../core/feed.js";
import { count, duration, limit } from "../core/format.js";
import { toNumber } from "../core/json.js";
import { series } from "../core/traffic.js";
import { explanation } from "../parts/causes.js";
import { trafficCharts } from "../parts/chart.js";
import { live, panel, quiet } from "../parts/panel.js";
import { table } from "../parts/table.js";
import { badge, button, buttons, facts, figure, heading, link, muted } from "../parts/text.js";

export function queuePage({ signal, traffic, id }) {
  const feed = new Feed(signal, OFTEN, async () => {
    const [queue, why] = await Promise.all([get(path`/v1/queues/${id}`), get(path`/v1/queues/${id}/explain`)]);
    return { queue, why };
  });
  return [
    live(feed, ({ queue, why }) => [
      header(queue),
      panel("What is holding work up", explanation(why, { queueId: id })),
      tallies(queue),
    ]),
    quiet(traffic, ({ history }) => feed.error?.code !== "NOT_FOUND" && trafficCharts(series(history, id)), signal),
    quiet(feed, ({ queue }) =>
      h("div.columns", panel("By priority", priorities(queue)), panel("Limits", limits(queue))),
    ),
  ];
}

function header({ queue_id: id, paused }) {
  return heading(id, {
    beside: paused && badge("PAUSED"),
    below: link("queues", "", "All queues"),
    actions: buttons(
      button("Edit limits", () => editQueue(id)),
      paused ? button("Resume", () => resumeQueue(id)) : button("Pause", () => pauseQueue(id)),
    ),
  });
}

function tallies({ queue_id, counts }) {
  const tally = (label, number, state) =>
    h("a", { href: withQuery("#/tasks", { queue_id, state }) }, muted(label), h("strong", count(number)));
  return h(
    "div.tallies",
    tally("Ready", counts.ready, "QUEUED"),
    tally("Delayed", counts.delayed, "QUEUED"),
    tally("Running", counts.running, "RUNNING"),
    tally("Uncertain", counts.reconciling, "RECONCILING"),
    tally("Succeeded", counts.succeeded, "SUCCEEDED"),
    tally("Failed", counts.failed, "FAILED"),
  );
}

function priorities(queue) {
  const levels = Object.entries(queue.priorities).map(([name, level]) => ({ name, ...level }));
  return table(levels.reverse(), (level) => level.name, {
    Priority: (level) => badge(level.name),
    "#Ready": (level) => figure(level.ready),
    "#Oldest wait": (level) => (level.ready ? duration(level.oldest_wait_ms) : muted("–")),
    "#Started": (level) => figure(level.started),
    "#Mean wait": (level) => (level.started ? duration(toNumber(level.wait_total_ms) / level.started) : muted("–")),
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
