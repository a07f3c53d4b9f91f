import { h } from "../core/dom.js";

/** `columns` maps each title to a function of an item. A title that begins with "#" is a column of numbers. */
export function table(items, keyOf, columns) {
  const entries = Object.entries(columns).map(([title, cell]) => ({
    title: title.replace(/^#/, ""),
    style: title === "Actions" ? ".actions" : title.startsWith("#") ? ".number" : "",
    cell,
  }));
  const row = (item) =>
    h(
      "tr",
      { "data-key": keyOf(item) },
      entries.map(({ title, style, cell }) => h(`td${style}`, { "data-title": title }, cell(item))),
    );
  return h(
    "div.scrolls",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          entries.map(({ title, style }) => h(`th${style}`, { scope: "col" }, h("span", title))),
        ),
      ),
      h("tbody", items.map(row)),
    ),
  );
}

export const byId = (item) => item.id;
