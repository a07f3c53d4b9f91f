// A list's filters live in the address, so that a view can be bookmarked or sent to someone.

import { path, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { words } from "../core/format.js";

/** `fields` maps each parameter to its label. Gives the form, and the parameters that are set. */
export function filters(section, query, states, fields) {
  const names = ["state", ...Object.keys(fields)];
  const chosen = Object.fromEntries([...query].filter(([name, value]) => names.includes(name) && value));
  const option = (state) => h("option", { value: state, selected: state === chosen.state }, words(state));
  const field = ([name, label]) => h("label", label, h("input", { name, id: `filter-${name}`, value: chosen[name] }));
  const onsubmit = (event) => {
    event.preventDefault();
    const { id, ...given } = Object.fromEntries(new FormData(form));
    location.hash = id.trim() ? path`#/${section}/${id.trim()}` : withQuery(`#/${section}`, given);
  };
  const form = h(
    "form.filters",
    { role: "search", onsubmit },
    h(
      "label",
      "State",
      h(
        "select",
        { name: "state", id: "filter-state", onchange: onsubmit },
        h("option", { value: "" }, "Any"),
        states.map(option),
      ),
    ),
    Object.entries({ ...fields, id: "Or go to an id" }).map(field),
    h("button.plain", { id: "filter-apply" }, "Filter"),
    Object.keys(chosen).length > 0 && h("a", { href: `#/${section}` }, "Clear"),
  );
  return { form, chosen, isFiltered: Object.keys(chosen).length > 0 };
}
