import { scheduleButtons } from "../actions/schedules.js";
import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed, OFTEN } from "../core/feed.js";
import { count, plural, words } from "../core/format.js";
import { live, paged, panel, quiet } from "../parts/panel.js";
import { byId, table } from "../parts/table.js";
import { ago, badge, facts, given, heading, idLink, link, muted } from "../parts/text.js";
import { scheduleBadge, timing, work } from "./schedules.js";

export function schedulePage({ signal, id }) {
  const target = path`/v1/schedules/${id}`;
  const feed = new Feed(signal, OFTEN, () => get(target));
  let listed;
  feed.watch(() => feed.value && listed?.redraw());
  const render = (items, list) => {
    listed = list;
    return feed.value && tickTable(items, feed.value.timezone);
  };
  const ticks = paged(signal, `${target}/ticks`, { nothing: "It has not ticked yet.", render });
  return [
    live(feed, (schedule) => [
      heading(id, { beside: scheduleBadge(schedule), below: timing(schedule), actions: scheduleButtons(schedule) }),
      schedule.error && h("p.notice.bad", schedule.error),
    ]),
    h(
      "div.columns",
      panel("Ticks", h("div.records", ticks)),
      quiet(feed, (schedule) => [panel("Details", details(schedule)), panel("Data", given(schedule))]),
    ),
  ];
}

/** As the schedule's own clock shows it, whatever the browser's zone is. */
function inZone(time, timeZone) {
  const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long", timeZone });
  return time && [clock.format(new Date(time)), " ", muted("(", ago(time), ")")];
}

function tickTable(ticks, zone) {
  return table(ticks, byId, {
    [`Due, in ${zone}`]: (tick) => [
      inZone(tick.scheduled_at, zone),
      tick.through !== tick.scheduled_at && h("div", muted("through "), inZone(tick.through, zone)),
    ],
    Outcome: (tick) => badge(tick.outcome ?? tick.state),
    Cause: (tick) => words(tick.cause),
    Details: workOrReason,
  });
}

function workOrReason({ task_id, workflow_id, reason, message, count: ticks }) {
  if (task_id) return idLink("tasks", task_id);
  if (workflow_id) return idLink("workflows", workflow_id);
  const many = ticks !== 1 && muted(`, ${ticks === null ? "over 1,000 ticks" : plural(ticks, "tick")}`);
  return [words(reason), many, message && h("p.muted", message)];
}

/** What later ticks are skipped for, or wait for. */
function unfinished({ handler, running }) {
  return running.map((id) => h("div", idLink(handler === null ? "workflows" : "tasks", id)));
}

function details(schedule) {
  return facts({
    Starts: work(schedule),
    Queue: schedule.handler && link("queues", schedule.queue_id),
    "Next tick": inZone(schedule.next_tick_at, schedule.timezone),
    "Last tick": inZone(schedule.last_tick_at, schedule.timezone),
    Unfinished: schedule.running.length > 0 && unfinished(schedule),
    "On overlap": words(schedule.overlap),
    "Missed ticks": `Run ${{ LATEST: "the latest", ALL: `up to ${count(schedule.missed_limit)}`, NONE: "none" }[schedule.missed]}`,
    Started: count(schedule.started),
    Skipped: count(schedule.skipped),
    "Ticks waiting": count(schedule.waiting),
    "Business key": schedule.business_key,
    "Declared by": schedule.declared_by,
  });
}
