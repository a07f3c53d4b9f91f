import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed, OFTEN, SELDOM } from "../core/feed.js";
import { count, handlerName, plural } from "../core/format.js";
import { live, paged, panel } from "../parts/panel.js";
import { byId, table } from "../parts/table.js";
import { ago, badge, empty, heading, link, muted, prose } from "../parts/text.js";

const SHOWN_HANDLERS = 8;
const SHOWN_NEEDS = 100;

export function workersPage({ signal }) {
  const needed = new Feed(signal, 3 * SELDOM, () => get("/v1/handlers/needed", { served: false }));
  const nothing = prose("No worker is connected. Start one with `orbit worker MODULE:APP`.");
  return [
    heading("Workers"),
    panel("Connected", h("div.records", paged(signal, "/v1/workers", { every: OFTEN, nothing, render: workerTable }))),
    panel(
      "Handlers that no worker serves",
      live(needed, ({ items }) => unserved(items)),
    ),
  ];
}

const handler = (name, version) => [h("code", handlerName(name)), " ", muted(`v${version}`)];

function workerTable(workers) {
  return table(workers, byId, {
    Worker: (worker) => worker.name,
    State: (worker) => badge(worker.draining ? "DRAINING" : "CONNECTED"),
    Busy: ({ running, capacity }) =>
      h(
        "span.gauge",
        h("progress", { value: running, max: capacity, "aria-hidden": "true" }),
        `${count(running)} of ${count(capacity)}`,
      ),
    Queues: (worker) =>
      h(
        "div.tags",
        worker.queues.map((queue) => link("queues", queue)),
      ),
    Handlers: (worker) => {
      const byName = Map.groupBy(worker.handlers, ({ name, version }) => `${handlerName(name)} ${version}`);
      const handlers = [...byName.values()].map(([first]) => first);
      const tags = h(
        "div.tags",
        handlers.map(({ name, version = 1 }) => h("span", handler(name, version))),
      );
      return handlers.length > SHOWN_HANDLERS
        ? h("details", h("summary", plural(handlers.length, "handler")), tags)
        : tags;
    },
    "#Connected": (worker) => ago(worker.connected_at),
  });
}

function unserved(needs) {
  if (!needs.length) return empty("All unfinished and scheduled work has a worker.");
  return [
    table(needs.slice(0, SHOWN_NEEDS), JSON.stringify, {
      Handler: (need) => handler(need.handler, need.handler_version),
      Queue: (need) => link("queues", need.queue_id),
      "Needed by": (need) => need.needed_by,
    }),
    needs.length > SHOWN_NEEDS && empty(`And ${count(needs.length - SHOWN_NEEDS)} more.`),
  ];
}
