// Follows an instance's steps, reading again only the pages that can still change.

import { get, path } from "../core/api.js";
import { Feed, OFTEN } from "../core/feed.js";
import { stateOf } from "./activation.js";

/**
 * Its value has the definition's `needs`, and `steps`: a map from each name to
 * `{ name, spec, state, latest, undo, activations, isUsed }`. `mark` changes whenever a step or the instance does.
 */
export function progressFeed(signal, workflowFeed) {
  const settledPages = new Map();
  let definition;
  const feed = new Feed(signal, OFTEN, async (last) => {
    const { workflow } = workflowFeed.value;
    if (workflow.completed_at && last?.revision === workflow.revision) return last;
    definition ??= await get(path`/v1/workflow-definitions/${workflow.definition}`, { version: workflow.version });
    const activations = await readSteps(workflow.id, settledPages);
    const byName = Map.groupBy(activations, (activation) => activation.name);
    const steps = Object.entries(definition.definition.steps).map(([name, spec]) => step(name, spec, byName.get(name)));
    for (const join of steps.filter(({ spec }) => spec.internal)) {
      // The API lists no activation for it. It passes as soon as the steps before it have.
      const passed = (name) => ["SUCCEEDED", "SKIPPED"].includes(byName.get(name)?.[0].state);
      const followed = (name) => byName.has(name) && definition.needs[name].includes(join.name);
      if (definition.needs[join.name].every(passed) || steps.some(({ name }) => followed(name)))
        join.state = "SUCCEEDED";
    }
    for (const each of steps.filter(({ latest }) => latest?.skipped)) {
      // Its output can be corrected until a step has gone on with it.
      const reference = JSON.stringify(["steps", each.name]).slice(0, -1);
      const hasGoneOn = ({ state }) => ["SUCCEEDED", "SKIPPED", "ACTIVE", "UNCERTAIN"].includes(state);
      each.isUsed = steps.some((other) => hasGoneOn(other) && JSON.stringify(other.spec).includes(reference));
    }
    const active = activations.filter(({ state }) => state === "ACTIVE");
    return {
      needs: definition.needs,
      steps: new Map(steps.map((each) => [each.name, each])),
      revision: workflow.revision,
      mark: [workflow.revision, activations.length, active.length, workflow.trouble?.message].join(),
    };
  });
  workflowFeed.watch(() => {
    if (feed.value && feed.value.revision !== workflowFeed.value.workflow.revision) feed.refresh();
  });
  return feed;
}

async function readSteps(id, settledPages) {
  const activations = [];
  for (let cursor; cursor !== null;) {
    const page = settledPages.get(cursor) ?? (await get(path`/v1/workflows/${id}/steps`, { limit: 100, cursor }));
    if (page.next_cursor && page.items.every(({ state }) => state !== "ACTIVE")) settledPages.set(cursor, page);
    activations.push(...page.items);
    cursor = page.next_cursor;
  }
  return activations;
}

function step(name, spec, activations = []) {
  const latest = activations.findLast(({ compensation }) => !compensation);
  const undo = activations.findLast(({ compensation }) => compensation);
  return { name, spec, state: stateOf(undo ?? latest), latest, undo, activations };
}
