// What became of the tasks of one queue, or of all, in the last hour, day or week.

import { get, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed, OFTEN, SELDOM } from "../core/feed.js";
import { count, duration } from "../core/format.js";
import { charts, mean } from "./chart.js";
import { live, panel, quiet } from "./panel.js";
import { table } from "./table.js";
import { buttons, figure, link, muted, when } from "./text.js";

const SPAN = "orbit.span";
const SPANS = ["hour", "day", "week"];

/** Gives two regions: the totals with their charts, and the table of handlers. */
export function historyOf(signal, queueId) {
  const feed = new Feed(signal, queueId ? OFTEN : SELDOM, async () => {
    const span = localStorage.getItem(SPAN) ?? SPANS[0];
    return { span, ...(await get("/v1/tallies", { span, queue_id: queueId })) };
  });
  const choose = (span) => {
    localStorage.setItem(SPAN, span);
    feed.refresh();
  };
  const summary = (tallies) => [header(tallies, choose), totals(tallies.total, queueId), charts(tallies)];
  const byHandler = ({ span, handlers }) =>
    handlers.length > 0 && panel(`By handler, in the last ${span}`, handlerTable(handlers, queueId));
  return [h("section", { "aria-label": "History" }, live(feed, summary)), quiet(feed, byHandler)];
}

/** A figure that leads to the tasks that match `filter`. */
export function tally(label, number, filter) {
  return h("a", { href: withQuery("#/tasks", filter) }, muted(label), h("strong", count(number)));
}

function header({ span: shown, start, counted_from, partial }, choose) {
  const choice = (span) =>
    h(
      span === shown ? "button.primary" : "button.plain",
      { type: "button", "aria-pressed": String(span === shown), onclick: () => choose(span) },
      `Last ${span}`,
    );
  const isYoung = Date.parse(counted_from) > Date.parse(start);
  const since = isYoung ? ["Since counting began, on ", when(counted_from)] : ["Since ", when(start)];
  const missing = partial && " Some work was past the limit on names, and may be missing here.";
  return h("header.heading", h("div", h("h2", "History"), h("p.muted", since, ".", missing)), buttons(SPANS.map(choice)));
}

function totals({ succeeded, failed, cancelled, retried }, queue_id) {
  return h(
    "div.tallies",
    tally("Succeeded", succeeded, { queue_id, state: "SUCCEEDED" }),
    tally("Failed", failed, { queue_id, state: "FAILED" }),
    tally("Cancelled", cancelled, { queue_id, state: "CANCELLED" }),
    tally("Attempts retried", retried, { queue_id }),
  );
}

function handlerTable(handlers, queueId) {
  const time = (total) => (each) => (each.attempts ? duration(mean(each, total)) : muted("–"));
  const tasksOf = ({ queue_id, handler }) => h("a", { href: withQuery("#/tasks", { queue_id, handler }) }, handler);
  return table(handlers, (each) => JSON.stringify([each.queue_id, each.handler]), {
    Handler: (each) => (each.handler ? tasksOf(each) : muted("Others")),
    ...(!queueId && { Queue: (each) => (each.queue_id ? link("queues", each.queue_id) : muted("Others")) }),
    "#Succeeded": (each) => figure(each.succeeded),
    "#Failed": (each) => figure(each.failed),
    "#Cancelled": (each) => figure(each.cancelled),
    "#Retried": (each) => figure(each.retried),
    "#Mean wait": time("wait_total_ms"),
    "#Mean run": time("run_total_ms"),
  });
}
