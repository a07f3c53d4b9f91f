// Cancelling, resolving, retrying and dismissing every task that matches a filter.

import { newKey, post } from "../core/api.js";
import { handlerName, words } from "../core/format.js";
import { can } from "../core/session.js";
import { button } from "../parts/text.js";
import { askForAll } from "./bulk.js";
import { bodyOf, CONTROLS } from "./tasks.js";

const MOST_IDS = 1000;
const VERBS = {
  QUEUED: ["cancel"],
  RUNNING: ["cancel"],
  RECONCILING: ["resolve"],
  FAILED: ["retry", "dismiss"],
  CANCELLED: ["retry"],
};

/** The buttons of a list. `apply` applies what has been typed, and gives the filter. */
export function bulkButtons({ state, needs_attention, failure_group }, apply) {
  const verbs = state ? VERBS[state] : (needs_attention || failure_group) && ["resolve", "retry", "dismiss"];
  const offer = (verb) => button(`${words(verb)} all that match`, async () => controlAll(verb, await apply()));
  return can("tasks:control") && verbs && verbs.map(offer);
}

export function taskGroupButtons(filter, { error, effect_uncertain }) {
  const offer = (verb) => button(`${words(verb)} all`, () => controlAll(verb, filter, error));
  return can("tasks:control") && (effect_uncertain ? ["resolve"] : VERBS.FAILED).map(offer);
}

/** Acts on the very tasks that the dry run counted: one that changes later is not what the person judged. */
function controlAll(verb, chosen, error) {
  const filter = { ...chosen, needs_attention: chosen.needs_attention && chosen.needs_attention === "true" };
  const dryRun = { dry_run: true, outcome: verb === "resolve" ? "FAILED" : undefined }; // Even a dry run needs one.
  const key = newKey();
  let asOf;

  async function* pages(body) {
    for (let cursor; cursor !== null;) {
      const page = await post(`/v1/tasks/${verb}`, { ...body, cursor, as_of: asOf });
      asOf = page.as_of;
      yield page.items.map((item) => ({ ...item, id: item.task_id, name: handlerName(item.handler) }));
      cursor = page.next_cursor;
    }
  }

  askForAll({
    ...CONTROLS[verb],
    verb,
    noun: "task",
    filter: chosen,
    error,
    count: () => pages({ ...dryRun, filter }),
    act: (form) => pages({ ...bodyOf(verb, form), filter, idempotency_key: key }),
    isPending: (item) => verb === "cancel" && item.state === "RUNNING",
    async *recheck(ids) {
      for (let from = 0; from < ids.length; from += MOST_IDS) {
        yield* pages({ ...dryRun, filter: { task_ids: ids.slice(from, from + MOST_IDS) } });
      }
    },
  });
}
