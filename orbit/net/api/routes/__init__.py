"""The HTTP routes, one file for each resource. Importing a file adds its routes to the table."""

from orbit.net.api.routes import (
    access,
    console,
    definitions,
    forecasts,
    health,
    monitoring,
    node,
    queues,
    schedules,
    subscriptions,
    task_controls,
    tasks,
    timeline,
    workflow_controls,
    workflows,
)

__all__ = [
    "access",
    "console",
    "definitions",
    "forecasts",
    "health",
    "monitoring",
    "node",
    "queues",
    "schedules",
    "subscriptions",
    "task_controls",
    "tasks",
    "timeline",
    "workflow_controls",
    "workflows",
]
