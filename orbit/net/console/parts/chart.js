// Line charts of a queue's recent traffic.

import { h } from "../core/dom.js";
import { duration, roughly } from "../core/format.js";
import { muted } from "./text.js";

const MINUTE = 60_000;
const LONGEST_GAP_MS = 65_000; // Nothing is read while the tab is hidden, and no line should claim otherwise.

export function trafficCharts(points) {
  return h(
    "div.charts",
    chart("Throughput", points, (rate) => `${roughly(rate)}/s`, [
      { name: "succeeded", label: "Succeeded", tone: "good" },
      { name: "failed", label: "Failed", tone: "bad" },
    ]),
    chart("Wait", points, duration, [
      { name: "meanWait", label: "Mean", tone: "busy" },
      { name: "oldestWait", label: "Oldest", tone: "warn" },
    ]),
    chart("Backlog", points, roughly, [
      { name: "ready", label: "Ready", tone: "warn" },
      { name: "running", label: "Running", tone: "busy" },
    ]),
  );
}

function chart(title, points, format, lines) {
  const last = points.at(-1);
  const span = Math.max(1, Math.ceil((last.at - points[0].at) / MINUTE)) * MINUTE;
  const top = ceiling(Math.max(1, ...lines.flatMap(({ name }) => points.map((point) => point[name] || 0))));
  const place = (point, name) =>
    `${(100 - (100 * (last.at - point.at)) / span).toFixed(2)} ${(100 - (100 * point[name]) / top).toFixed(2)}`;
  const stroke = (name) =>
    points.map((point, index) => {
      if (Number.isNaN(point[name])) return "";
      const before = points[index - 1];
      const joined = before && !Number.isNaN(before[name]) && point.at - before.at < LONGEST_GAP_MS;
      return joined ? `L${place(point, name)}` : `M${place(point, name)}h0`;
    });
  const key = ({ name, label, tone }) =>
    h(`span.key.${tone}`, muted(label), " ", h("strong", Number.isNaN(last[name]) ? "–" : format(last[name])));
  return h(
    "figure.chart",
    { "aria-label": title },
    h("figcaption", h("h2", title), h("div.keys", lines.map(key))),
    h("div.axis", format(top)),
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
      lines.toReversed().map(({ name, tone }) => h(`path.line.${tone}`, { d: stroke(name).join("") })),
    ),
    h("div.axis", h("span", `${duration(span)} ago`), h("span", "now")),
  );
}

/** The next round number. */
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * [1, 2, 3, 4, 6, 8, 10].find((step) => step * magnitude >= value);
}
