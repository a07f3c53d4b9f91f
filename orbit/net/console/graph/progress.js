// Follows an instance's steps, reading again only the pages that can still change.

import { get, path } from "../core/api.js";
import { Feed, OFTEN } from "../core/feed.js";

/**
 * Its value has the definition's `needs`, and `steps`: a map from each name to
 * `{ name, spec, state, latest, activations }`. `mark` changes whenever a step or the instance does.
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
    const active = activations.filter(({ state }) => state === "ACTIVE");
    return {
      needs: definition.needs,
      steps: new Map(steps.map((each) => [each.name, each])),
      revision: workflow.revision,
      mark: [workflow.revision, activations.length, active.length, workflow.needs_attention].join(),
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
  const latest = activations.at(-1);
  return { name, spec, state: stateOf(latest), latest, activations };
}

export function stateOf(activation) {
  if (!activation) return "NOT_REACHED";
  const { state, compensation, effect_uncertain } = activation;
  if (state === "ACTIVE" && effect_uncertain) return "UNCERTAIN";
  if (!compensation) return state;
  return { ACTIVE: "COMPENSATING", SUCCEEDED: "COMPENSATED" }[state] ?? "COMPENSATION_FAILED";
}
