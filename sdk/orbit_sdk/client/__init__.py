"""Clients that submit tasks, start workflows and operate a namespace.

A submit goes from `clients` to `core`, which builds its JSON with `requests`. The `session` of the caller's event loop
hands it to `merging`, which batches it with other calls, and `transport` sends the batch. `routes` has the other calls,
and `runtimes` lets all of this run on threads, asyncio or Trio.
"""

from orbit_sdk.client.base import path
from orbit_sdk.client.clients import AsyncClient, Client
from orbit_sdk.client.handles import AsyncTaskHandle, AsyncWorkflowHandle, TaskHandle, WorkflowHandle

__all__ = ["AsyncClient", "AsyncTaskHandle", "AsyncWorkflowHandle", "Client", "TaskHandle", "WorkflowHandle", "path"]
