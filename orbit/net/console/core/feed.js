// Polling that stays out of the node's way: one load at a time, slower when the node is slow, none while hidden.

/** For what a node answers from memory. */
export const OFTEN = 3000;
/** For lists, each of which makes the node write its journal to the tables. */
export const SELDOM = 10_000;

const REST_PER_LOAD_TIME = 10;
const LONGEST_REST_MS = 60_000;
const OVERDUE_MS = 5000;
const OVERDUE = { code: "UNAVAILABLE", message: "The node has not answered for several seconds." };
const feeds = new Set();

export class Feed {
  value;
  error;
  #load;
  #everyMs;
  #watchers = new Set();
  #timer;
  #loading = false;
  #outdated = false;

  /** Calls `load` until `signal` aborts. */
  constructor(signal, everyMs, load) {
    this.#load = load;
    this.#everyMs = everyMs;
    if (signal.aborted) return;
    feeds.add(this);
    signal.addEventListener("abort", () => feeds.delete(this));
    this.refresh();
  }

  /** Calls `watcher` now and after every load. */
  watch(watcher, signal) {
    this.#watchers.add(watcher);
    signal?.addEventListener("abort", () => this.#watchers.delete(watcher));
    watcher();
  }

  redraw() {
    for (const watcher of this.#watchers) watcher();
  }

  async refresh() {
    clearTimeout(this.#timer);
    this.#outdated = this.#loading;
    if (this.#loading || document.hidden || !feeds.has(this)) return;
    this.#loading = true;
    const began = performance.now();
    const overdue = setTimeout(() => {
      this.error ??= OVERDUE;
      this.redraw();
    }, OVERDUE_MS);
    try {
      this.value = await this.#load(this.value);
      this.error = undefined;
    } catch (error) {
      this.error = error;
    }
    clearTimeout(overdue);
    this.#loading = false;
    if (!feeds.has(this)) return;
    const rest = Math.min(LONGEST_REST_MS, Math.max(this.#everyMs, (performance.now() - began) * REST_PER_LOAD_TIME));
    if (this.error?.code === "PERMISSION_DENIED") feeds.delete(this);
    else this.#timer = setTimeout(() => this.refresh(), this.#outdated ? 0 : rest);
    this.redraw();
  }
}

export function refreshAll() {
  for (const feed of feeds) feed.refresh();
}

document.addEventListener("visibilitychange", refreshAll);
