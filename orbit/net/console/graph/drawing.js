// Draws the rows of a graph that are in view, so that its size does not matter.

import { h } from "../core/dom.js";
import { count, words } from "../core/format.js";
import { toneOf } from "../parts/text.js";

const WIDTH = 150;
const HEIGHT = 48;
const GAP = 28;
export const COLUMN = WIDTH + GAP;
export const ROW = HEIGHT + GAP;

const left = (place) => GAP / 2 + place.column * COLUMN;
export const top = (place) => GAP / 2 + place.row * ROW;
export const optionId = (place) => `step-${place.row}-${place.column}`;

export function draw({ rows, columns, edges }, steps, { first, last, chosen, choose }) {
  const visible = edges.filter(([from, to]) => from.row <= last && to.row >= first);
  const lines = (some) => [...new Set(some.flatMap(([from, to]) => strokes(rows, from, to, first, last)))].join("");
  const places = new Set([...rows.slice(first, last + 1).flat(), chosen].filter(Boolean));
  return h(
    "div.canvas",
    { style: `width: ${columns * COLUMN}px; height: ${rows.length * ROW}px` },
    h(
      "svg",
      { "aria-hidden": "true" },
      h("path", { d: lines(visible) }),
      h("path.chosen", { d: lines(visible.filter((edge) => edge.includes(chosen))) }),
    ),
    [...places].map((place) => box(place, steps.get(place.name), place === chosen, () => choose(place))),
  );
}

function box(place, { name, spec, state, latest, undo }, isChosen, onclick) {
  const { items, effect_uncertain } = undo ?? latest ?? {};
  const progress = items ? `${count(items.succeeded)}/${count(items.started)}` : spec.kind.toLowerCase();
  const note = effect_uncertain && state !== "UNCERTAIN" ? "uncertain" : progress;
  return h(
    `div.step.${toneOf(state)}${latest && state !== "SKIPPED" ? "" : ".unreached"}`,
    {
      id: optionId(place),
      role: "option",
      title: name,
      "aria-selected": String(isChosen),
      "data-key": name,
      style: `left: ${left(place)}px; top: ${top(place)}px; width: ${WIDTH}px; height: ${HEIGHT}px`,
      onclick,
    },
    h("strong", name),
    h("span", h("span.state", words(state)), ` · ${note}`),
  );
}

/** An edge that would cross other steps runs down the gap beside its column, where a fan's edges become one line. */
function strokes(rows, from, to, first, last) {
  const [x1, y1, x2, y2] = [left(from) + WIDTH / 2, top(from) + HEIGHT, left(to) + WIDTH / 2, top(to)];
  const bend = (xa, ya, xb) => `M${xa} ${ya}C${xa} ${ya + GAP * 0.7} ${xb} ${ya + GAP * 0.3} ${xb} ${ya + GAP}`;
  if (to.row === from.row + 1) return [bend(x1, y1, x2)];
  const gap = from.column < to.column ? left(from) + WIDTH + GAP / 2 : Math.max(2, left(from) - GAP / 2);
  const lane = isClearBelow(rows, from, to.row) ? x1 : gap;
  return [
    from.row >= first ? bend(x1, y1, lane) : "",
    `M${lane} ${Math.max(y1 + GAP, first * ROW)}V${Math.min(y2 - GAP, (last + 1) * ROW)}`,
    to.row <= last ? bend(lane, y2 - GAP, x2) : "",
  ];
}

function isClearBelow(rows, place, endRow) {
  for (let row = place.row + 1; row < endRow; row++) {
    if (rows[row].some((other) => other.column === place.column)) return false;
  }
  return true;
}
