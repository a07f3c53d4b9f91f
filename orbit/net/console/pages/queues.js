// The first page: what holds work up, then the traffic of every queue.

import { editNamespace } from "../actions/queues.js";
import { get, getAll, path } from "../core/api.js";
import { Feed, OFTEN } from "../core/feed.js";
import { duration, roughly } from "../core/format.js";
import { oldestWait, series } from "../core/traffic.js";
import { causeBadge, causeList } from "../parts/causes.js";
import { trafficCharts } from "../parts/chart.js";
import { live, panel, quiet } from "../parts/panel.js";
import { table } from "../parts/table.js";
import { badge, button, empty, figure, heading, link, muted } from "../parts/text.js";

const MOST_EXPLAINED = 10;

export function queuesPage({ signal, traffic }) {
  const holdups = new Feed(signal, OFTEN, findHoldups);
  holdups.watch(() => traffic.redraw());
  const showHoldups = (found) => (found.length ? causeList(found, { namesQueue: true }) : empty("Nothing is blocked."));
  return [
    heading("Queues", { actions: button("Namespace quota", editNamespace) }),
    panel("What is holding work up", live(holdups, showHoldups)),
    quiet(traffic, ({ history }) => trafficCharts(series(history)), signal),
    panel(
      "All queues",
      live(traffic, (now) => queueTable(now, holdups.value ?? []), signal),
    ),
  ];
}

async function findHoldups() {
  const queues = await getAll("/v1/queues");
  const suspects = queues.filter(({ paused, counts }) => paused || counts.ready || counts.reconciling);
  const worst = suspects.sort((one, other) => oldestWait(other) - oldestWait(one)).slice(0, MOST_EXPLAINED);
  const explain = async ({ queue_id: queueId }) => {
    const { causes } = await get(path`/v1/queues/${queueId}/explain`);
    return causes.map((cause) => ({ cause, queueId }));
  };
  // By name, so that a button does not move away from under the pointer as the waits change.
  return (await Promise.all(queues.filter((queue) => worst.includes(queue)).map(explain))).flat();
}

function queueTable({ queues, history }, holdups) {
  if (!queues.length) return empty("This token can see no queue.");
  const rate = (queue) => history.at(-1).byQueue.get(queue.queue_id).succeeded;
  const status = ({ queue_id, paused, counts }) => {
    const holdup = holdups.find(({ queueId }) => queueId === queue_id);
    if (paused) return badge("PAUSED");
    if (holdup) return causeBadge(holdup.cause);
    return badge(counts.running ? "FLOWING" : counts.ready ? "WAITING" : "CLEAR");
  };
  return table(queues, (queue) => queue.queue_id, {
    Queue: (queue) => link("queues", queue.queue_id),
    Status: status,
    "#Ready": (queue) => figure(queue.counts.ready),
    "#Delayed": (queue) => figure(queue.counts.delayed),
    "#Running": (queue) => figure(queue.counts.running),
    "#Uncertain": (queue) => figure(queue.counts.reconciling),
    "#Oldest wait": (queue) => (queue.counts.ready ? duration(oldestWait(queue)) : muted("–")),
    "#Succeeded": (queue) => (rate(queue) ? `${roughly(rate(queue))}/s` : muted("–")),
  });
}
