"""The HTTP routes, one file for each resource. Importing a file adds its routes to the table."""

from orbit.net.routes import access, health, queues, task_controls, tasks

__all__ = ["access", "health", "queues", "task_controls", "tasks"]
