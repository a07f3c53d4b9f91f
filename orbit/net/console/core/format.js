// Numbers, durations and codes as a person reads them.

import { toNumber } from "./json.js";

const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
];
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });

export const count = (value) => whole.format(JSON.isRawJSON(value) ? value.rawJSON : value);
export const roughly = (value) => rounded.format(value);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const limit = (value) => (value === null ? "No limit" : count(value));

/** The two largest units, as in "3 h 20 min". */
export function duration(value) {
  const ms = toNumber(value);
  if (ms < 1000) return `${roughly(ms)} ms`;
  if (ms < 10_000) return `${Number((ms / 1000).toFixed(1))} s`;
  const index = UNITS.findIndex(([, size]) => ms >= size);
  const [[unit, size], smaller] = UNITS.slice(index);
  const rest = smaller && Math.floor((ms % size) / smaller[1]);
  return `${Math.floor(ms / size)} ${unit}${rest ? ` ${rest} ${smaller[0]}` : ""}`;
}

export function between(from, to) {
  return duration(Math.max(0, (to ? Date.parse(to) : Date.now()) - Date.parse(from)));
}

export function relative(time) {
  const ms = Date.now() - Date.parse(time);
  const [unit, size] = UNITS.find(([, size]) => Math.abs(ms) >= size) ?? [];
  if (!unit) return "now";
  const amount = `${Math.floor(Math.abs(ms) / size)} ${unit}`;
  return ms > 0 ? `${amount} ago` : `in ${amount}`;
}

export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => capitalised(text) + (/[.!?]$/.test(text) ? "" : ".");

/** "TIMED_OUT" as "Timed out". */
export const words = (code) => capitalised(code.toLowerCase().replaceAll("_", " "));

/** The handler that runs a code workflow is known to people only as that workflow. */
export const handlerName = (handler) => handler.replace(/^workflow\/[0-9a-f]*\/(?=.)/s, "workflow ");

/** A state as the end of a sentence: "is queued", or "has failed". */
export const standing = (state) => `${["SUCCEEDED", "FAILED"].includes(state) ? "has" : "is"} ${state.toLowerCase()}`;
