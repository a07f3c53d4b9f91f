// The fields of dialogs, and their values as the API wants them.

import { h } from "../core/dom.js";
import { Verbatim } from "../core/json.js";

export function field(label, name, attributes = {}) {
  return h("label", label, h("input", { name, autocomplete: "off", ...attributes }));
}

export function numberField(label, name, value, attributes = {}) {
  return field(label, name, { type: "number", min: 0, value, placeholder: "No limit", ...attributes });
}

export function jsonField(label, name) {
  return h("label", `${label} (JSON)`, h("textarea", { name, rows: 3, placeholder: "null", spellcheck: "false" }));
}

export function reasonField() {
  return field("Reason, for the audit (optional)", "reason", { maxlength: 1024 });
}

/** A radio button. `extra` is shown only while it is chosen. */
export function choice(name, value, label, hint, { extra, checked } = {}) {
  const input = h("input", { type: "radio", name, value, required: true, checked });
  return h(
    "div.choice",
    h("label", input, h("span", h("strong", label), h("span.muted", hint))),
    extra && h("div.extra", extra),
  );
}

export const optional = (text) => text || undefined;
export const numberOrNull = (text) => (text === "" ? null : Number(text));

export function typedJson(text) {
  try {
    return new Verbatim(text.trim() || "null");
  } catch (error) {
    throw new Error(`That is not JSON; text needs double quotes. ${error.message}.`);
  }
}
