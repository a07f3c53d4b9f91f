import { get, withQuery } from "../core/api.js";
import { attentionTotal } from "../core/attention.js";
import { h, patch } from "../core/dom.js";
import { Feed, refreshAll } from "../core/feed.js";
import { count } from "../core/format.js";
import { me, signOut } from "../core/session.js";
import { quiet } from "./panel.js";
import { button } from "./text.js";

const THEME = "orbit.theme";
const HOURLY = 3_600_000;

export function brand() {
  return h("div.brand", h("img", { src: "console/styles/icon.svg", alt: "" }), "Orbit");
}

export function sidebar(sections, attention, signal) {
  const waiting = h("span");
  const showTotal = () => {
    const { total, hasMore } = attentionTotal(attention);
    patch(waiting, total > 0 && h("span.badge.warn", count(total), hasMore && "+"));
  };
  for (const feed of Object.values(attention)) feed.watch(showTotal);
  const entry = ({ name, title, isUnlisted }) =>
    !isUnlisted && h("a", { href: `#/${name}` }, title, name === "attention" && waiting);
  const namespace = new Feed(signal, HOURLY, () => get("/v1/namespace"));
  return h(
    "aside.sidebar",
    button("Skip to the page", () => document.querySelector("main").focus(), "skip"),
    h(
      "div",
      brand(),
      quiet(namespace, ({ name }) => h("p.namespace", { title: "Namespace" }, name)),
    ),
    searchBox(),
    h("nav", { "aria-label": "Sections" }, sections.map(entry)),
    h(
      "footer",
      me.name !== null && h("p.me", "Signed in as ", h("strong", me.name)),
      button("Light or dark", switchTheme, "bare"),
      button("Sign out", () => signOut(), "bare"),
    ),
  );
}

function searchBox() {
  const hint = { "aria-label": "Search", placeholder: "Search by id or key" };
  const input = h("input", { id: "search", type: "search", required: true, maxlength: 1024, ...hint });
  const onsubmit = (event) => {
    event.preventDefault();
    const before = location.hash;
    location.hash = withQuery("#/search", { q: input.value });
    if (location.hash === before) refreshAll();
  };
  return h("form", { role: "search", onsubmit }, input);
}

export function markCurrent(name, query) {
  document.getElementById("search").value = name === "search" ? query.get("q") : "";
  for (const entry of document.querySelectorAll(".sidebar nav a")) {
    entry.ariaCurrent = entry.hash === `#/${name}` ? "page" : null;
  }
}

/** Switching back to the system's theme follows the system again. */
function switchTheme() {
  if (localStorage.getItem(THEME)) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark");
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

applyTheme();
