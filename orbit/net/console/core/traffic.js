// What each queue holds now, for the sidebar and the first page.

import { getAll } from "./api.js";
import { Feed, OFTEN } from "./feed.js";

export function trafficFeed(signal) {
  return new Feed(signal, OFTEN, async () => ({ queues: await getAll("/v1/queues") }));
}
