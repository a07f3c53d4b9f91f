import { scheduleButtons } from "../actions/schedules.js";
import { h } from "../core/dom.js";
import { OFTEN } from "../core/feed.js";
import { duration } from "../core/format.js";
import { paged } from "../parts/panel.js";
import { table } from "../parts/table.js";
import { ago, badge, figure, heading, link, muted, prose } from "../parts/text.js";

export function schedulesPage({ signal }) {
  const nothing = prose("No schedules yet. Make one with `orbit schedules set`.");
  return [
    heading("Schedules"),
    h("section.panel.records", paged(signal, "/v1/schedules", { every: OFTEN, nothing, render: scheduleTable })),
  ];
}

export function timing({ cron, timezone, interval_ms }) {
  return cron === null ? `Every ${duration(interval_ms)}` : [h("code", cron), muted(` · ${timezone}`)];
}

export function work({ handler, definition }) {
  return handler === null ? [muted("Workflow "), definition] : [muted("Task "), handler];
}

export function scheduleBadge({ paused, error }) {
  return error ? badge("FAILING", "bad") : badge(paused ? "PAUSED" : "ACTIVE");
}

function scheduleTable(schedules) {
  return table(schedules, (schedule) => schedule.name, {
    Schedule: (schedule) => link("schedules", schedule.name),
    State: scheduleBadge,
    When: (schedule) => h("span.timing", timing(schedule)),
    Starts: work,
    "#Last": (schedule) => ago(schedule.last_tick_at) ?? muted("–"),
    "#Next": (schedule) => ago(schedule.next_tick_at) ?? muted("–"),
    "#Started": (schedule) => figure(schedule.started),
    "#Skipped": (schedule) => figure(schedule.skipped),
    Actions: scheduleButtons,
  });
}
