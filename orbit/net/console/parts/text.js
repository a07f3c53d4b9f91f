// The small pieces that every page is written in.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, relative, words } from "../core/format.js";

const TONES = {
  good: ["SUCCEEDED", "CONSUMED", "RESOLVED", "RECOVERED", "FLOWING", "CONNECTED"],
  busy: ["RUNNING", "ACTIVE", "STARTED", "RESUMED", "UNBLOCKED"],
  warn: [
    "RECONCILING",
    "UNKNOWN",
    "UNCERTAIN",
    "PAUSED",
    "SETTLING",
    "TIMED_OUT",
    "DRAINING",
    "RESTARTING",
    "NEEDS_A_PERSON",
    "CHILD_NEEDS_ATTENTION",
    "SKIPPED_BY_HAND",
    "COMPENSATION_SKIPPED",
    "UNDO_SKIPPED",
  ],
  bad: ["FAILED", "REJECTED", "COMPENSATION_FAILED", "BLOCKED"],
};
const SHOWN_CHARACTERS = 5000;
const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "idle";
export const badge = (state, tone = toneOf(state)) => h(`span.badge.${tone}`, words(state));
export const muted = (...content) => h("span.muted", ...content);
export const empty = (...content) => h("p.empty", ...content);
export const button = (label, onclick, style = "plain") => h(`button.${style}`, { type: "button", onclick }, label);
export const buttons = (...content) => h("div.buttons", ...content);
export const figure = (number) => (number === 0 ? muted(0) : count(number));
export const clipped = (text) => text != null && h("span.clipped", { title: text.slice(0, 1000) }, text.slice(0, 300));

export const link = (section, id, label = id) => h("a", { href: path`#/${section}/${id}` }, label);
export const idLink = (section, id) => link(section, id, h("code.id", id));

export const ago = (time) => time && h("time", { datetime: time, title: time }, relative(time));
export const when = (time) => time && [clock.format(new Date(time)), " ", muted("(", ago(time), ")")];

export function heading(title, { beside, below, actions } = {}) {
  return h("header.heading", h("div", h("div.title", h("h1", title), beside), below && h("p.muted", below)), actions);
}

/** Shows what the node put between backticks as code. */
export function prose(text) {
  return text.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));
}

/** A list of names and values, without those that have no value. */
export function facts(entries) {
  const known = Object.entries(entries).filter(([, value]) => value != null && value !== false);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", { "data-key": name }, h("dt", name), h("dd", value))),
  );
}

/** What a task, workflow or schedule is called with. */
export function given({ input, arguments: named }) {
  return [json("Input", input), Object.keys(named ?? {}).length > 0 && json("Arguments", named)];
}

export function json(label, value) {
  const text = JSON.stringify(value, null, 2);
  const block = (shown) => h("pre", { tabindex: 0, role: "group", "aria-label": label }, shown);
  return h(
    "div.value",
    { "data-key": label },
    h("h3", label),
    block(text.slice(0, SHOWN_CHARACTERS)),
    text.length > SHOWN_CHARACTERS &&
      h("details", h("summary", `That is the beginning. Show all ${count(text.length)} characters`), block(text)),
  );
}

export function failure(error, { open = false } = {}) {
  if (!error) return null;
  return h(
    "div.failure",
    h("p", h("strong", error.type ?? error.code), " ", error.message),
    error.traceback && h("details", { open }, h("summary", "Traceback"), h("pre", { tabindex: 0 }, error.traceback)),
  );
}

export function source({ kind, id }) {
  const section = { workflow: "workflows", retry: "tasks" }[kind];
  if (section) return [kind === "retry" ? "A retry of " : "Workflow ", idLink(section, id)];
  return kind === "schedule"
    ? ["Schedule ", link("schedules", id)]
    : [kind === "caller" ? "Token" : words(kind), " ", h("code.id", id)];
}
