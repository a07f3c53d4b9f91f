// The graph as a control: scrolling, arrow keys, finding a step by name, and jumping to the next in a state.

import { h, patch } from "../core/dom.js";
import { count, words } from "../core/format.js";
import { toneOf } from "../parts/text.js";
import { COLUMN, ROW, draw, optionId, top } from "./drawing.js";
import { layOut } from "./layout.js";

const SPARE_ROWS = 3;
const MOST_PRESSING = [
  "COMPENSATION_FAILED",
  "UNCERTAIN",
  "NEEDS_A_PERSON",
  "UNDO_SKIPPED",
  "FAILED",
  "TIMED_OUT",
  "COMPENSATING",
  "ACTIVE",
];

/** Calls `show` with the chosen step whenever the choice or the step may have changed. */
export function graphView(progress, show) {
  let layout, fitting, chosenName;
  let isFollowing = true; // Until someone takes over, the choice follows the step that matters most.
  const chosen = () => layout.places.get(chosenName);
  const stepAt = (place) => progress.value.steps.get(place.name);

  function redraw() {
    if (!layout) return;
    const first = Math.max(0, Math.floor(viewport.scrollTop / ROW) - SPARE_ROWS);
    const last = first + Math.ceil(innerHeight / ROW) + 2 * SPARE_ROWS;
    patch(viewport, draw(layout, progress.value.steps, { first, last, chosen: chosen(), choose }));
    if (chosen()) viewport.setAttribute("aria-activedescendant", optionId(chosen()));
  }

  function reveal(place) {
    chosenName = place.name;
    redraw();
    const offset = top(place) - viewport.scrollTop;
    if (offset < 0 || offset > viewport.clientHeight - ROW) viewport.scrollTop = top(place) - viewport.clientHeight / 2;
  }

  function choose(place) {
    if (!place) return;
    isFollowing = false;
    reveal(place);
    show(stepAt(place));
  }

  function next(matches) {
    const order = layout.rows.flat();
    const start = order.indexOf(chosen()) + 1;
    return [...order.slice(start), ...order.slice(0, start)].find((place) => matches(stepAt(place)));
  }

  function update() {
    if (!progress.value || !viewport.clientWidth) return;
    const { needs, steps } = progress.value;
    const columns = Math.max(1, Math.floor(viewport.clientWidth / COLUMN));
    if (columns !== fitting) [layout, fitting] = [layOut(needs, columns), columns];
    const byState = Map.groupBy(steps.values(), (step) => step.state);
    const pressing = byState.get(MOST_PRESSING.find((state) => byState.has(state)));
    if (isFollowing && pressing && !pressing.some(({ name }) => name === chosenName))
      reveal(layout.places.get(pressing[0].name));
    patch(states, [...byState].map(stateButton));
    redraw();
    show(steps.get(chosenName));
  }

  function stateButton([state, { length }]) {
    const onclick = () => choose(next((step) => step.state === state));
    return h(
      `button.badge.${toneOf(state)}`,
      { "data-key": state, title: "Go to the next", onclick },
      `${count(length)} ${words(state).toLowerCase()}`,
    );
  }

  function onkeydown(event) {
    const target = layout && neighbour(layout.rows, chosen(), event.key);
    if (!target) return;
    event.preventDefault();
    choose(target);
  }

  function find(event) {
    if (event.key !== "Enter" || !layout) return;
    const text = finder.value.toLowerCase();
    const exact = finder.value !== chosenName && layout.places.get(finder.value);
    const found = exact || next((step) => step.name.toLowerCase().includes(text));
    finder.ariaInvalid = String(!found);
    choose(found);
  }

  const stopFollowing = () => (isFollowing = false);
  const states = h("div.buttons");
  const finder = h("input", {
    type: "search",
    placeholder: "Find a step",
    "aria-label": "Find a step",
    onkeydown: find,
  });
  const viewport = h("div.graph", {
    role: "listbox",
    tabindex: 0,
    "aria-label": "Graph",
    onkeydown,
    onscroll: redraw,
    onwheel: stopFollowing,
    onpointerdown: stopFollowing,
  });
  new ResizeObserver(() => requestAnimationFrame(update)).observe(viewport);
  progress.watch(update);
  return [h("div.graph-tools", states, finder), viewport];
}

function neighbour(rows, place = rows[0][0], key) {
  const distance = (other) => Math.abs(other.column - place.column);
  const nearest = (row) => row?.toSorted((one, other) => distance(one) - distance(other))[0];
  const row = rows[place.row];
  return {
    ArrowUp: nearest(rows[place.row - 1]) ?? place,
    ArrowDown: nearest(rows[place.row + 1]) ?? place,
    ArrowLeft: row[row.indexOf(place) - 1] ?? place,
    ArrowRight: row[row.indexOf(place) + 1] ?? place,
    Home: rows[0][0],
    End: rows.at(-1).at(-1),
  }[key];
}
