// Regions that follow a feed. Each fails alone: a missing scope or a lost reply leaves the rest of the page working.

import { get } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { Feed, SELDOM } from "../core/feed.js";
import { button, buttons, empty, prose } from "./text.js";

export function panel(title, ...content) {
  return h("section.panel", { "aria-label": title }, h("h2", title), ...content);
}

/** Give `signal` if the feed outlives the page. */
export function live(feed, render, signal) {
  const region = h("div.live");
  feed.watch(() => {
    const { value, error } = feed;
    region.classList.toggle("stale", Boolean(error));
    patch(
      region,
      error && problem(error, value !== undefined),
      value === undefined ? !error && loading() : render(value),
    );
  }, signal);
  return region;
}

/** As `live`, but it leaves loading and errors to another region of the same feed. */
export function quiet(feed, render, signal) {
  const region = h("div.live");
  feed.watch(() => {
    region.classList.toggle("stale", Boolean(feed.error));
    patch(region, feed.value !== undefined && render(feed.value));
  }, signal);
  return region;
}

/** A list, one page at a time. `render` gets the items and the feed, and `nothing` is shown when there are none. */
export function paged(signal, target, { query, every = SELDOM, limit = 25, nothing, render }) {
  const cursors = [undefined];
  const feed = new Feed(signal, every, async () => {
    const depth = cursors.length;
    return { depth, ...(await get(target, { ...query, limit, cursor: cursors.at(-1) })) };
  });
  const turn =
    (depth, ...next) =>
    () => {
      cursors.splice(depth, Infinity, ...next);
      feed.refresh();
    };
  return live(feed, ({ items, next_cursor, depth }) => [
    items.length ? render(items, feed) : empty(next_cursor ? "Nothing on this page, but there are more." : nothing),
    (depth > 1 || next_cursor !== null) &&
      h(
        "nav.pager",
        { "aria-label": "Pages" },
        buttons(
          depth > 1 && button("Previous", turn(depth - 1)),
          next_cursor && button("Next", turn(depth, next_cursor)),
        ),
      ),
  ]);
}

function loading() {
  return h("p.empty.loading", "Loading…");
}

function problem(error, isStale) {
  const tone = error.code === "PERMISSION_DENIED" ? "idle" : "warn";
  const note = isStale && " What is shown may be out of date.";
  return h(`p.notice.${tone}`, { "data-key": "problem" }, prose(error.message), note);
}
