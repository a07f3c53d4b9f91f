// Line charts of the buckets that `/v1/tallies` gives.

import { h } from "../core/dom.js";
import { duration, roughly } from "../core/format.js";
import { toNumber } from "../core/json.js";
import { muted } from "./text.js";

/** For the attempts that ended. It is NaN if none did. */
export const mean = (tally, total) => toNumber(tally[total]) / tally.attempts;

export function charts(tallies) {
  const counted = (label, name, tone) => ({ label, tone, read: (tally) => tally[name] });
  const averaged = (total) => [{ label: "Mean", tone: "busy", read: (tally) => mean(tally, total) }];
  const perBucket = (number) => `${roughly(number)} in ${duration(tallies.bucket_ms)}`;
  return h(
    "div.charts",
    chart("Throughput", tallies, perBucket, [
      counted("Succeeded", "succeeded", "good"),
      counted("Failed", "failed", "bad"),
      counted("Retried", "retried", "warn"),
    ]),
    chart("Wait", tallies, duration, averaged("wait_total_ms")),
    chart("Run time", tallies, duration, averaged("run_total_ms")),
  );
}

function chart(title, { buckets, bucket_ms, counted_from }, format, lines) {
  const wasCounted = (bucket) => Date.parse(bucket.start) + bucket_ms > Date.parse(counted_from);
  const valuesOf = ({ read }) => buckets.map((bucket) => (wasCounted(bucket) ? read(bucket) : NaN));
  const top = ceiling(Math.max(1, ...lines.flatMap(valuesOf).filter(Boolean)));
  const last = buckets.length - 1;
  const stroke = (value, index, values) => {
    if (Number.isNaN(value)) return "";
    const place = `${((100 * index) / last).toFixed(2)} ${(100 - (100 * value) / top).toFixed(2)}`;
    return Number.isNaN(values[index - 1] ?? NaN) ? `M${place}h-0.5h0.5` : `L${place}`;
  };
  const key = ({ label, tone }) => h(`span.key.${tone}`, muted(label));
  return h(
    "figure.chart",
    { "aria-label": title },
    h("figcaption", h("h2", title), h("div.keys", lines.map(key))),
    h("div.scale", format(top)),
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
      lines.toReversed().map((line) => h(`path.line.${line.tone}`, { d: valuesOf(line).map(stroke).join("") })),
    ),
    h("div.scale", h("span", `${duration(last * bucket_ms)} ago`), h("span", "now")),
  );
}

/** The next round number. */
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * [1, 2, 3, 4, 6, 8, 10].find((step) => step * magnitude >= value);
}
