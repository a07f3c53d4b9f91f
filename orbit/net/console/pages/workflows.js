import { h } from "../core/dom.js";
import { between } from "../core/format.js";
import { filters } from "../parts/filters.js";
import { paged } from "../parts/panel.js";
import { byId, table } from "../parts/table.js";
import { ago, badge, clipped, heading, idLink, muted, prose } from "../parts/text.js";

const STATES = ["RUNNING", "PAUSED", "SETTLING", "SUCCEEDED", "FAILED", "CANCELLED"];
const FILTERS = [
  ...["state", "definition", "business_key", "text"],
  ...["created_after", "created_before", "needs_attention", "open_failure", "failure_group"],
];

export function workflowsPage({ signal, query }) {
  const { form, chosen, isFiltered } = filters("workflows", query, FILTERS, STATES);
  const nothing = isFiltered
    ? "No workflow matches."
    : prose("No workflows yet. Start one with `orbit workflows start`.");
  return [
    heading("Workflows"),
    form,
    h("section.panel.records", paged(signal, "/v1/workflows", { query: chosen, nothing, render: workflowTable })),
  ];
}

export function workflowBadges({ state, needs_attention, blocked, dismissal }) {
  const trouble = blocked ? badge("BLOCKED") : needs_attention && badge("NEEDS_A_PERSON", "warn");
  return [badge(state), " ", trouble, dismissal && badge("DISMISSED")];
}

function workflowTable(workflows) {
  return table(workflows, byId, {
    Workflow: (workflow) => idLink("workflows", workflow.id),
    Definition: (workflow) => [workflow.definition, " ", muted(`v${workflow.version}`)],
    State: workflowBadges,
    "Business key": (workflow) => clipped(workflow.business_key),
    Error: (workflow) => clipped((workflow.blocked ?? workflow.trouble ?? workflow.error)?.message),
    "#Took": (workflow) => workflow.completed_at && between(workflow.created_at, workflow.completed_at),
    "#Started": (workflow) => ago(workflow.created_at),
  });
}
