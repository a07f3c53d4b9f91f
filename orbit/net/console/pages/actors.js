// The node's supervision tree.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed, OFTEN } from "../core/feed.js";
import { count, duration } from "../core/format.js";
import { live } from "../parts/panel.js";
import { table } from "../parts/table.js";
import { badge, figure, heading, muted, prose } from "../parts/text.js";

const CROWD = 20;

export function actorsPage({ signal }) {
  const feed = new Feed(signal, OFTEN, () => get("/v1/node/actors"));
  const toggled = new Set();
  const toggle = (key) => {
    if (!toggled.delete(key)) toggled.add(key);
    feed.redraw();
  };
  return [
    heading("Actors", {
      below: prose("The node's supervision tree. `orbit repl` inspects, traces and restarts them."),
    }),
    h(
      "section.panel",
      live(feed, (root) => actorTable(flattened(root, 0, toggled), toggle)),
    ),
  ];
}

/** An actor with a crowd of children starts folded. */
function flattened(actor, depth, toggled) {
  const startsFolded = actor.children.length > CROWD;
  const isOpen = startsFolded === toggled.has(actor.path);
  const below = isOpen ? actor.children.flatMap((child) => flattened(child, depth + 1, toggled)) : [];
  return [{ ...actor, isOpen, depth }, ...below];
}

function actorTable(actors, toggle) {
  const name = ({ name, path, isOpen, depth, children, omitted }) =>
    h(
      "div.twig",
      { style: `margin-left: ${depth * 20}px` },
      children.length ? h("button.bare", { "aria-expanded": String(isOpen), onclick: () => toggle(path) }, name) : name,
      (!isOpen || omitted > 0) && muted(` ${count(children.length + omitted)} inside`),
      isOpen && omitted > 0 && muted(", of which the busiest are shown"),
    );
  return table(actors, (actor) => actor.path, {
    Actor: name,
    Kind: (actor) => muted(actor.kind),
    State: (actor) => badge(actor.state.toUpperCase()),
    "#Mailbox": (actor) => figure(actor.mailbox),
    "#Handled": (actor) => figure(actor.handled),
    "#Restarts": (actor) => (actor.restarts ? h("span.badge.warn", count(actor.restarts)) : figure(0)),
    "#Up for": (actor) => duration(actor.uptime_ms),
  });
}
