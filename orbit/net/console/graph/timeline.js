// An instance's events, newest first. An event's detail is fetched when it is opened.

import { action } from "../actions/dialog.js";
import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { paged } from "../parts/panel.js";
import { facts, muted, toneOf } from "../parts/text.js";

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

export function timeline(signal, workflowId, progress) {
  const target = path`/v1/workflows/${workflowId}/events`;
  const details = new Map();
  let events, mark;
  const open = action(async (id) => {
    if (!details.has(id)) details.set(id, (await get(`${target}/${id}`)).detail);
    events.redraw();
  });
  const render = (items, feed) => {
    events = feed;
    const days = Map.groupBy(items, (event) => calendar.format(new Date(event.at)));
    const day = ([date, some]) => [
      h("h3", date),
      h(
        "ol",
        some.map((event) => entry(event, details.get(event.id), open)),
      ),
    ];
    return h("div.timeline", [...days].map(day));
  };
  progress.watch(() => {
    if (mark !== undefined && mark !== progress.value.mark) events?.refresh();
    mark = progress.value?.mark;
  });
  return paged(signal, target, { limit: 50, nothing: "Nothing has happened yet.", render });
}

const happened = ({ aggregate, type }) =>
  aggregate === "workflow_signal" && type === "PENDING" ? "sent" : words(type).toLowerCase();

function entry(event, detail, open) {
  const subject = { workflow: "Workflow", workflow_step: event.name, workflow_signal: `Signal ${event.name}` };
  const named = detail && Object.entries(detail).map(([name, value]) => [words(name), value]);
  return h(
    "li",
    { "data-key": event.id },
    h(
      "details",
      h(
        `summary.${toneOf(event.type)}`,
        { onclick: () => open(event.id) },
        h(
          "span.what",
          h("strong", subject[event.aggregate]),
          " ",
          happened(event),
          event.by && muted(` by ${event.by}`, event.reason && `: ${event.reason}`),
        ),
        h("time.muted", { datetime: event.at, title: event.at }, clock.format(new Date(event.at))),
      ),
      named ? facts({ At: event.at, ...Object.fromEntries(named) }) : muted("Loading…"),
    ),
  );
}
