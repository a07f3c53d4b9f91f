import { get } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { Feed } from "../core/feed.js";
import { count, plural } from "../core/format.js";
import { signOut } from "../core/session.js";
import { quiet } from "./panel.js";
import { button } from "./text.js";

const THEME = "orbit.theme";
const HOURLY = 3_600_000;

export function brand() {
  return h("div.brand", h("img", { src: "console/styles/icon.svg", alt: "" }), "Orbit");
}

export function sidebar(sections, traffic, signal) {
  const uncertain = h("span");
  traffic.watch(() => {
    const total = traffic.value?.queues.reduce((sum, queue) => sum + queue.counts.reconciling, 0);
    patch(uncertain, total > 0 && h("span.badge.warn", { title: plural(total, "uncertain task") }, count(total)));
  });
  const entry = ({ name, title }) => h("a", { href: `#/${name}` }, title, name === "attention" && uncertain);
  const namespace = new Feed(signal, HOURLY, () => get("/v1/namespace"));
  return h(
    "aside.sidebar",
    button("Skip to the page", () => document.querySelector("main").focus(), "skip"),
    h(
      "div",
      brand(),
      quiet(namespace, ({ name }) => h("p.namespace", { title: "Namespace" }, name)),
    ),
    h("nav", { "aria-label": "Sections" }, sections.map(entry)),
    h(
      "footer",
      button("Light or dark", switchTheme, "bare"),
      button("Sign out", () => signOut(), "bare"),
    ),
  );
}

export function markCurrent(name) {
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
