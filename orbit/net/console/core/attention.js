// What waits for a person. The sidebar counts the very lists that the page shows, so the two agree.

import { get } from "./api.js";
import { Feed, SELDOM } from "./feed.js";

export function attentionFeeds(signal) {
  const list = (target, query) => new Feed(signal, SELDOM, () => get(target, { limit: 100, ...query }));
  return {
    taskGroups: list("/v1/tasks/failures"),
    stuckWorkflows: list("/v1/workflows", { needs_attention: true, limit: 25 }),
    workflowGroups: list("/v1/workflows/failures"),
    quarantine: list("/v1/quarantine"),
  };
}

/** With `hasMore`, the total is only that of the first pages. */
export function attentionTotal(feeds) {
  const pages = Object.values(feeds).flatMap((feed) => feed.value ?? []);
  return {
    total: pages.flatMap((page) => page.items).reduce((sum, item) => sum + (item.count ?? 1), 0),
    hasMore: pages.some((page) => page.next_cursor),
  };
}
