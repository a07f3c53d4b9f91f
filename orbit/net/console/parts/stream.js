// The chunks that a task or workflow has emitted, a page at a time. Nothing is shown if it has emitted none.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed, OFTEN } from "../core/feed.js";
import { count } from "../core/format.js";
import { panel, quiet } from "./panel.js";
import { button, buttons, muted } from "./text.js";

const SHOWN_CHARACTERS = 20_000;

export function streamPanel(signal, target) {
  const starts = [0];
  const feed = new Feed(signal, OFTEN, async () => {
    const depth = starts.length;
    return { depth, ...(await get(`${target}/chunks`, { after: starts.at(-1) })) };
  });
  const turn =
    (depth, ...next) =>
    () => {
      starts.splice(depth, Infinity, ...next);
      feed.refresh();
    };
  return quiet(feed, ({ items, count: total, depth }) => {
    if (!items.length) return null;
    const last = items.at(-1).offset;
    return panel(
      "Stream",
      h("ol.rows", passages(items).map(passage)),
      h(
        "nav.pager",
        { "aria-label": "Pages" },
        muted(`Chunks ${count(items[0].offset)} to ${count(last)} of ${count(total)}`),
        buttons(depth > 1 && button("Previous", turn(depth - 1)), last < total && button("Next", turn(depth, last))),
      ),
    );
  });
}

/** Joins neighbours from one attempt: strings as running text, and other values a line each. */
function passages(chunks) {
  const joined = [];
  for (const chunk of chunks) {
    const isText = typeof chunk.value === "string";
    const key = [chunk.task_id, chunk.generation, isText, chunk.truncated].join();
    if (joined.at(-1)?.key !== key) joined.push({ ...chunk, key, text: "" });
    joined.at(-1).text += isText ? chunk.value : `${JSON.stringify(chunk.value)}\n`;
  }
  return joined;
}

function passage({ offset, step, generation, truncated, text }) {
  if (truncated) return h("li", h("p.notice.warn", "The stream reached its limit here, so later chunks were not kept."));
  return h(
    "li",
    { "data-key": offset },
    h("div.title", step && h("strong", step), muted(generation ? `Attempt ${generation}` : "The workflow's code")),
    h("pre", { tabindex: 0 }, text.slice(0, SHOWN_CHARACTERS)),
    text.length > SHOWN_CHARACTERS && muted(`That is the beginning of ${count(text.length)} characters.`),
  );
}
