// Regions that follow a feed. Each fails alone: a missing scope or a lost reply leaves the rest of the page working.

import { get, withQuery } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { Feed, SELDOM } from "../core/feed.js";
import { button, buttons, empty, muted, prose, when } from "./text.js";

const MOST_SCANS = 10;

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

/**
 * A list, one page at a time. `render` gets the items and the feed, and `nothing` is shown when there are none.
 * The cursors that lead to the page are kept in the tab's history, so Back and a reload return to it.
 */
export function paged(signal, target, { query = {}, every = SELDOM, limit = 25, nothing, render }) {
  const key = withQuery(target, query);
  const remembered = () => history.state?.[key] ?? [];
  const feed = new Feed(signal, every, async () => {
    const cursors = remembered();
    return { cursors, ...(await firstWithItems(target, { ...query, limit }, cursors.at(-1))) };
  });
  const turn = (cursors) => () => {
    if (cursors.join() !== remembered().join()) history.pushState({ ...history.state, [key]: cursors }, "");
    feed.refresh();
  };
  const address = location.hash;
  addEventListener("popstate", () => location.hash === address && feed.refresh(), { signal });
  const none = (cursors) => (cursors.length ? "There are no more." : nothing);
  return live(feed, ({ items, next_cursor, scanned_to, cursors }) => [
    items.length
      ? render(items, feed)
      : empty(next_cursor ? "Nothing on this page, but there are more." : none(cursors)),
    (cursors.length > 0 || next_cursor !== null) &&
      h(
        "nav.pager",
        { "aria-label": "Pages" },
        buttons(
          scanned_to && muted("Searched back to ", when(scanned_to)),
          muted(`Page ${cursors.length + 1}`),
          cursors.length > 0 && button("Previous", turn(cursors.slice(0, -1))),
          next_cursor && button("Next", turn([...cursors, next_cursor])),
        ),
      ),
  ]);
}

/** A filter that scans may find nothing in its first windows. */
async function firstWithItems(target, query, cursor, scans = MOST_SCANS) {
  const page = await get(target, { ...query, cursor });
  const isDone = page.items.length || !page.next_cursor || scans === 1;
  return isDone ? page : firstWithItems(target, query, page.next_cursor, scans - 1);
}

function loading() {
  return h("p.empty.loading", "Loading…");
}

function problem(error, isStale) {
  const tone = error.code === "PERMISSION_DENIED" ? "idle" : "warn";
  const note = isStale && " What is shown may be out of date.";
  return h(`p.notice.${tone}`, { "data-key": "problem" }, prose(error.message), note);
}
