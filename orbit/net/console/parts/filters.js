// A list's filters live in the address, so that a view can be bookmarked or sent to someone.

import { withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { facts, when } from "./text.js";

/** Each parameter's label, and the type of its input. */
const FIELDS = {
  state: ["State"],
  queue_id: ["Queue"],
  handler: ["Handler"],
  definition: ["Definition"],
  business_key: ["Business key"],
  text: ["Text in input or error"],
  action: ["Action"],
  target: ["Target"],
  token_name: ["Token"],
  created_after: ["From", "datetime-local"],
  created_before: ["Before", "datetime-local"],
  needs_attention: ["Needs attention", "checkbox"],
  open_failure: ["Open failure", "checkbox"],
  failure_group: ["One group of failures"],
};
const isTime = (name) => FIELDS[name]?.[1] === "datetime-local";

/** Gives the form, the parameters that are set, and `apply`, which applies what is typed and then gives those. */
export function filters(section, query, names, states) {
  const read = (entries) => Object.fromEntries([...entries].filter(([name, value]) => names.includes(name) && value));
  const chosen = read(query);
  const isFiltered = Object.keys(chosen).length > 0;
  const apply = async () => {
    const typed = read(new FormData(form));
    for (const name of Object.keys(typed).filter(isTime)) typed[name] = new Date(typed[name]).toISOString();
    const before = location.hash;
    location.hash = withQuery(`#/${section}`, typed);
    if (location.hash !== before) await new Promise((done) => addEventListener("hashchange", done, { once: true }));
    return typed;
  };
  const field = (name) => {
    const [label, type] = FIELDS[name];
    const [common, value] = [{ name, id: `filter-${name}`, type }, chosen[name]];
    if (name === "state") {
      const option = (state) => h("option", { value: state, selected: state === value }, state ? words(state) : "Any");
      return h("label", label, h("select", { ...common, onchange: apply }, ["", ...states].map(option)));
    }
    if (name === "failure_group") return value ? checkbox(label, { ...common, value, checked: true }) : null;
    if (type === "checkbox") return checkbox(label, { ...common, value: "true", checked: value === "true" });
    return h(
      "label",
      label,
      h("input", { ...common, ...(isTime(name) ? { step: 1, value: local(value) } : { value }) }),
    );
  };
  const checkbox = (label, given) =>
    h("label.check", h("input", { ...given, type: "checkbox", onchange: apply }), label);
  const onsubmit = (event) => {
    event.preventDefault();
    apply();
  };
  const form = h(
    "form.filters",
    { "aria-label": "Filters", onsubmit },
    names.map(field),
    h("button.plain", { id: "filter-apply" }, "Filter"),
    isFiltered && h("a", { href: `#/${section}` }, "Clear"),
  );
  return { form, chosen, isFiltered, apply };
}

/** A time as the browser's zone has it, in the form that its input takes. */
function local(time) {
  const date = new Date(time);
  return new Date(date - date.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 19);
}

export function filterFacts(filter) {
  const shown = (name, value) => (isTime(name) ? when(value) : name === "state" ? words(value) : value);
  const entries = Object.entries(filter).map(([name, value]) => [FIELDS[name]?.[0] ?? words(name), shown(name, value)]);
  return facts(entries.length ? Object.fromEntries(entries) : { Filter: "None" });
}
