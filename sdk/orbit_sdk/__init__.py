"""The Orbit SDK."""

from typing import TYPE_CHECKING

from orbit_sdk.app import App
from orbit_sdk.client import AsyncClient, AsyncTaskHandle, AsyncWorkflowHandle, Client, TaskHandle, WorkflowHandle
from orbit_sdk.client.default import configure, default_async_client, default_client
from orbit_sdk.code.run import Request, Run
from orbit_sdk.errors import (
    ClientClosed,
    Conflict,
    CredentialsError,
    InvalidArgument,
    NotFound,
    OrbitError,
    OutcomeError,
    PermissionDenied,
    RequestRefused,
    RequestTimeout,
    ResourceExhausted,
    TaskCancelled,
    TaskFailed,
    TaskReconciling,
    TooLarge,
    Unauthenticated,
    Unavailable,
    Unreachable,
    WaitTimeout,
    WorkflowCancelled,
    WorkflowFailed,
)
from orbit_sdk.flow import BuildError, Compensation, Done, Flow, ItemPage, MapCounts, PageRequest, Pending, Workflow
from orbit_sdk.functions import TaskFunction, WorkflowFunction
from orbit_sdk.handlers.context import TaskContext, current_task
from orbit_sdk.handlers.endings import (
    Applied,
    Interrupted,
    NotApplied,
    Permanent,
    Retry,
    StillUnknown,
    Uncertain,
    Verdict,
)
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.wire.schedules import Tick
from orbit_sdk.wire.streams import Chunk
from orbit_sdk.wire.subscriptions import StateEvent
from orbit_sdk.wire.tasks import Backoff

if TYPE_CHECKING:
    from orbit_sdk.worker import Worker
else:

    def __getattr__(name: str) -> object:
        """`Worker` brings Trio with it, which a program that only submits should not wait for."""
        if name != "Worker":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from orbit_sdk.worker import Worker

        return Worker


__all__ = [
    "App",
    "Applied",
    "AsyncClient",
    "AsyncTaskHandle",
    "AsyncWorkflowHandle",
    "Backoff",
    "BuildError",
    "Chunk",
    "Client",
    "ClientClosed",
    "Compensation",
    "Conflict",
    "CredentialsError",
    "Done",
    "Flow",
    "Handler",
    "Interrupted",
    "InvalidArgument",
    "ItemPage",
    "MapCounts",
    "NotApplied",
    "NotFound",
    "OrbitError",
    "OutcomeError",
    "PageRequest",
    "Pending",
    "Permanent",
    "PermissionDenied",
    "Request",
    "RequestRefused",
    "RequestTimeout",
    "ResourceExhausted",
    "Retry",
    "Run",
    "StateEvent",
    "StillUnknown",
    "TaskCancelled",
    "TaskContext",
    "TaskFailed",
    "TaskFunction",
    "TaskHandle",
    "TaskReconciling",
    "Tick",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "Uncertain",
    "Unreachable",
    "Verdict",
    "WaitTimeout",
    "Worker",
    "Workflow",
    "WorkflowCancelled",
    "WorkflowFailed",
    "WorkflowFunction",
    "WorkflowHandle",
    "configure",
    "current_task",
    "default_async_client",
    "default_client",
]
