// Fields for a JSON value, made from its JSON Schema. The node checks the value; these only show its shape.

import { h } from "../core/dom.js";
import { button, json, muted } from "../parts/text.js";
import { typedJson } from "./fields.js";

const DEEPEST = 3;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;

/** Gives the `element` to show, and `read`, which gives the value or throws. */
export function valueFields(label, schema) {
  const asJson = () => {
    const { element, read } = jsonPart(label, {}, true);
    return { element: [element, schema && h("details", h("summary", "Its schema"), json("Schema", schema))], read };
  };
  let shown = schema ? part(label, schema, schema, true, 0) : asJson();
  const switchToJson = () => {
    shown = asJson();
    element.replaceChildren(h("div.fields", shown.element));
  };
  const element = h("div.fields", shown.element, schema && button("Write it as JSON", switchToJson, "name"));
  return { element, read: () => typedJson(shown.read() ?? "null") };
}

/** Its `read` gives JSON text, so that numbers stay as they were typed, or nothing for a field that is left out. */
function part(label, given, root, isRequired, depth) {
  const outer = resolved(given, root);
  const options = outer.anyOf?.filter(({ type }) => type !== "null");
  const isNullable = options?.length < outer.anyOf?.length;
  const schema = options?.length === 1 ? { ...resolved(options[0], root), ...outer } : outer;
  const mustGive = isRequired && !isNullable;
  const { element, read } =
    schema.properties && mustGive && depth < DEEPEST
      ? objectPart(label, schema, root, depth)
      : (scalarPart(label, schema, mustGive) ?? jsonPart(label, schema, mustGive));
  const readOrRefuse = () => {
    const text = read();
    if (text === undefined && mustGive) throw new Error(`Give a value for \`${label}\`.`);
    return text ?? (isRequired ? "null" : undefined);
  };
  return { element, read: readOrRefuse };
}

function resolved(schema, root) {
  const target = schema.$ref?.startsWith("#/") && schema.$ref.split("/").slice(1);
  return { ...(target && target.reduce((within, key) => within?.[key], root)), ...schema };
}

function objectPart(label, { properties, required = [] }, root, depth) {
  const parts = Object.entries(properties).map(([name, schema]) => ({
    name,
    ...part(name, schema, root, required.includes(name), depth + 1),
  }));
  const member = ({ name, read }, text = read()) => (text === undefined ? [] : `${JSON.stringify(name)}:${text}`);
  return {
    element: h("fieldset.fields", h("legend", label), ...parts.map(({ element }) => element)),
    read: () => `{${parts.flatMap((each) => member(each)).join(",")}}`,
  };
}

function scalarPart(label, schema, mustGive) {
  const types = [schema.type].flat();
  const choices = schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" && [true, false]);
  if (choices) {
    const option = (choice) => h("option", { value: JSON.stringify(choice) }, choice?.rawJSON ?? String(choice));
    const select = h("select", h("option", { value: "" }), choices.map(option));
    return { element: labelled(label, schema, mustGive, select), read: () => select.value || undefined };
  }
  const isText = types.includes("string");
  if (!isText && !types.includes("integer") && !types.includes("number")) return null;
  const input = h("input", { autocomplete: "off", placeholder: schema.format ?? types[0] });
  const read = () => {
    if (input.value === "") return undefined;
    if (isText) return JSON.stringify(input.value);
    if (!NUMBER.test(input.value.trim())) throw new Error(`\`${label}\` must be a number.`);
    return input.value;
  };
  return { element: labelled(label, schema, mustGive, input), read };
}

function jsonPart(label, schema, mustGive) {
  const placeholder = { array: "[…]", object: "{…}" }[schema.type] ?? "null";
  const area = h("textarea", { rows: 3, placeholder, spellcheck: "false" });
  const read = () => (area.value.trim() ? typedJson(area.value).text : undefined);
  return { element: labelled(`${label} (JSON)`, schema, mustGive, area), read };
}

function labelled(label, schema, mustGive, control) {
  const absent = "default" in schema ? ` (by default ${JSON.stringify(schema.default)})` : " (optional)";
  return h(
    "label",
    h("span", label, !mustGive && muted(absent)),
    control,
    schema.description && muted(schema.description),
  );
}
