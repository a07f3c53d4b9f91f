import { h } from "../core/dom.js";
import { buttons, clipped, muted } from "./text.js";

/** An item of a `ul.rows`: a title with its badges and notes, a line of text, and what can be done about it. */
export function row(key, title, { badges, about, text, below, control }) {
  const notes = about.filter(Boolean).map((note) => muted(note));
  return h(
    "li.case",
    { "data-key": key },
    h("div", h("div.title", h("strong", title), badges, notes), clipped(text), below),
    buttons(control),
  );
}
