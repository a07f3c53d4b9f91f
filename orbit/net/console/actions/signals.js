import { newKey, path, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { ask } from "./dialog.js";
import { field, optional } from "./fields.js";
import { valueFields } from "./schema.js";

/**
 * `waits` are the signals that the workflow is known to take, each with its `name`, `correlationKey` and `schema`.
 * With `takesOthers`, it may ask for others later, as code can.
 */
export function sendSignal(id, waits, { takesOthers = false } = {}) {
  const offered = takesOthers ? [...waits, {}] : waits;
  const fields = h("div.fields");
  let key = newKey();
  let chosen, payload;
  const choose = (index) => {
    chosen = offered[index];
    payload = valueFields("Payload", chosen.schema);
    fields.replaceChildren(
      h(
        "div.fields",
        !chosen.name && [
          h("p.notice.warn", "Nothing waits for it now. It is read only if the code asks for exactly this name."),
          field("Name", "name", { required: true }),
        ],
        field("Correlation key (optional)", "correlation_key", { value: chosen.correlationKey }),
        payload.element,
      ),
    );
  };
  const label = ({ name = "Another signal", correlationKey }) =>
    correlationKey ? `${name} (${correlationKey})` : name;
  const options = offered.map((wait) => h("option", label(wait)));
  choose(0);
  ask({
    title: "Send a signal",
    content: [
      h("label", "Signal", h("select", { onchange: ({ target }) => choose(target.selectedIndex) }, options)),
      fields,
    ],
    confirm: "Send",
    submit: async (form) => {
      const signal = await post(path`/v1/workflows/${id}/signals`, {
        name: chosen.name ?? form.name,
        correlation_key: optional(form.correlation_key),
        payload: payload.read(),
        idempotency_key: key,
      });
      key = newKey();
      if (signal.state === "REJECTED") throw new Error(`The signal was rejected: ${signal.reason}.`);
      return signal.state === "CONSUMED"
        ? `Step ${signal.consumed_by} has taken the signal.`
        : ["The signal is stored, and has not been read yet. The Signals panel shows what becomes of it.", "warn"];
    },
  });
}

/** The wait that an activation of a step is. */
export const waitOf = (name, { correlation_key, output_schema }) => ({
  name,
  correlationKey: correlation_key,
  schema: output_schema,
});
