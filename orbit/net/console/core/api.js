// Calls to the node's public API.

import { sentence } from "./format.js";
import { decode, encode } from "./json.js";
import { signOut, token } from "./session.js";

const TIMEOUT_MS = 30_000;
const MOST_PAGES = 10;

export class ApiError extends Error {
  constructor(code, message) {
    super(sentence(message));
    this.code = code;
  }
}

/** A template tag that percent-encodes what is put into it. */
export function path(parts, ...segments) {
  return String.raw(parts, ...segments.map(encodeURIComponent));
}

export function withQuery(target, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${target}?${new URLSearchParams(given)}` : target;
}

export const get = (target, query = {}) => request("GET", withQuery(target, query));
export const post = (target, body = {}) => request("POST", target, body);
export const put = (target, body) => request("PUT", target, body);

/** An idempotency key, which makes a second try safe after a lost reply. */
export const newKey = () => `console-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;

/** The first thousand items of a list. */
export async function getAll(target) {
  const items = [];
  let cursor;
  for (let pages = 0; pages < MOST_PAGES && cursor !== null; pages++) {
    const page = await get(target, { limit: 100, cursor });
    items.push(...page.items);
    cursor = page.next_cursor;
  }
  return items;
}

export async function request(method, target, body, secret = token()) {
  const { response, reply } = await exchange(target, {
    method,
    headers: { Authorization: `Bearer ${secret}`, ...(body && { "Content-Type": "application/json" }) },
    body: body && encode(body),
  });
  if (response.ok) return reply;
  const { code, message } = reply?.error ?? proxyError(response.status, method);
  const error = new ApiError(code, message);
  if (code === "UNAUTHENTICATED" && secret === token()) signOut(error.message);
  throw error;
}

async function exchange(target, options) {
  try {
    const url = `.${target}`; // Relative to the page, since a proxy may serve the node under a prefix.
    const response = await fetch(url, { ...options, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    const text = await response.text();
    const fromNode = response.headers.get("Content-Type") === "application/json";
    return { response, reply: fromNode || response.ok ? decode(text) : null };
  } catch {
    throw new ApiError("UNAVAILABLE", `the node did not answer${doubt(options.method)}`);
  }
}

function proxyError(status, method) {
  if (status === 413) return { code: "TOO_LARGE", message: "a proxy refused the request as too large: raise its limit" };
  return { code: "UNAVAILABLE", message: `a proxy answered ${status} in place of the node${doubt(method)}` };
}

const doubt = (method) => (method === "GET" ? "" : ", so the change may or may not have been made");
