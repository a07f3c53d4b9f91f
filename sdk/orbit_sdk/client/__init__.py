"""Clients that submit tasks, start workflows and operate a namespace."""

from orbit_sdk.client.base import path
from orbit_sdk.client.clients import AsyncClient, Client
from orbit_sdk.client.handles import AsyncTaskHandle, AsyncWorkflowHandle, TaskHandle, WorkflowHandle

__all__ = ["AsyncClient", "AsyncTaskHandle", "AsyncWorkflowHandle", "Client", "TaskHandle", "WorkflowHandle", "path"]
