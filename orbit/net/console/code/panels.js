// What a code workflow's page has in place of a graph, and what it says when the code is blocked.

import { acceptDifference, retryCode } from "../actions/workflows.js";
import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed, OFTEN } from "../core/feed.js";
import { can } from "../core/session.js";
import { live, panel } from "../parts/panel.js";
import { button, buttons, empty, failure, json } from "../parts/text.js";
import { calls } from "./calls.js";

export function codePanels(signal, id) {
  const state = new Feed(signal, OFTEN, () => get(path`/v1/workflows/${id}/state`));
  const shown = ({ value }) => (value === null ? empty("Its code has published none.") : json("Published", value));
  return [panel("Steps", calls(signal, id)), panel("State", live(state, shown))];
}

export function blockedPanel(workflow, causes) {
  const { blocked } = workflow;
  const canAccept = causes.some(({ code, fix }) => code === "BLOCKED" && fix.includes("--force"));
  return panel(
    "Why it is blocked",
    h(
      "div.stack",
      failure({ ...blocked, message: blocked.message.replace(`${blocked.type} at `, "at ") }, { open: true }),
      h("p.muted", "Nothing has been undone. It goes on by itself once a worker has code that gets past this."),
      can("workflows:control") &&
        buttons(
          button("Try again", () => retryCode(workflow)),
          canAccept && button("Accept the difference", () => acceptDifference(workflow)),
        ),
    ),
  );
}
