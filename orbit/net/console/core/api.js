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
  const { code, message } = reply?.error ?? { code: "UNAVAILABLE", message: `the reply was ${response.status}` };
  const error = new ApiError(code, message);
  if (code === "UNAUTHENTICATED" && secret === token()) signOut(error.message);
  throw error;
}

async function exchange(target, options) {
  try {
    const response = await fetch(target, { ...options, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    return { response, reply: decode(await response.text()) };
  } catch {
    const doubt = options.method === "GET" ? "" : ", so the change may or may not have been made";
    throw new ApiError("UNAVAILABLE", `the node did not answer${doubt}`);
  }
}
