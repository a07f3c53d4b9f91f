// Closing failed workflows, one or a group at a time.

import { get, newKey, path, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { can } from "../core/session.js";
import { button } from "../parts/text.js";
import { askForAll } from "./bulk.js";
import { ask } from "./dialog.js";
import { optional, reasonField } from "./fields.js";

const CONTROLS = {
  recover: { done: "set going again", note: "Every step that failed runs again, so mend the cause first." },
  dismiss: { done: "dismissed", note: "A dismissed workflow stays failed, and no longer needs attention." },
};

export function dismissWorkflow({ id, revision }) {
  ask({
    title: "Dismiss this workflow?",
    content: [h("p", CONTROLS.dismiss.note), reasonField()],
    confirm: "Dismiss",
    submit: async ({ reason }) => {
      const { dismissal } = await post(path`/v1/workflows/${id}/dismiss`, { revision, reason: optional(reason) });
      return `The workflow is dismissed, by ${dismissal.by}.`;
    },
  });
}

/** For a group of workflows that have failed for certain. */
export function workflowGroupButtons(filter, { error, recoverable }) {
  const offer = (verb) => button(`${words(verb)} all`, () => controlAll(verb, filter, error));
  return can("workflows:control") && [recoverable && offer("recover"), offer("dismiss")];
}

/** Each request names the revision that was counted, so the node refuses it if a colleague was first. */
function controlAll(verb, filter, error) {
  const key = verb === "recover" ? newKey() : undefined;
  askForAll({
    verb,
    noun: "workflow",
    filter,
    error,
    fields: () => h("p", CONTROLS[verb].note),
    outcome: () => [CONTROLS[verb].done, "good"],
    async *count() {
      for (let cursor; cursor !== null;) {
        const page = await get("/v1/workflows", { ...filter, limit: 100, cursor });
        yield page.items.map(({ id, definition: name, business_key, revision }) => {
          return { id, name, business_key, revision, changed: true };
        });
        cursor = page.next_cursor;
      }
    },
    async *act({ reason }, counted) {
      for (const item of counted) {
        const body = { revision: item.revision, reason: optional(reason), idempotency_key: key };
        try {
          await post(path`/v1/workflows/${item.id}/${verb}`, body);
          yield [item];
        } catch (refusal) {
          if (!["CONFLICT", "NOT_FOUND"].includes(refusal.code)) throw refusal;
          yield [{ ...item, changed: false, reason: refusal.message }];
        }
      }
    },
  });
}
