// How a task stands, beyond its state.

import { badge, link } from "./text.js";

export function taskBadges(task) {
  return [
    badge(task.state),
    task.effect_uncertain && task.state !== "RECONCILING" && badge("UNCERTAIN"),
    task.retried_as && link("tasks", task.retried_as, badge("RETRIED", "busy")),
    task.dismissal && badge("DISMISSED"),
    task.state === "FAILED" && task.resolution?.outcome === "FAILED" && badge("RESOLVED", "idle"),
  ];
}
