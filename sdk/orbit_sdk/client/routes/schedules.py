"""Schedules."""

from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from typing import Any, Unpack

from msgspec.structs import replace

from orbit_sdk.client.base import path
from orbit_sdk.client.keys import key_or_new
from orbit_sdk.client.operations import listing, operation
from orbit_sdk.client.routes.workflows import WorkflowRoutes
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.flow import Workflow
from orbit_sdk.schedules import ScheduleOptions, Target, settings_of
from orbit_sdk.wire.common import Control
from orbit_sdk.wire.schedules import (
    Backfill,
    PreviewSchedule,
    ScheduleSettings,
    ScheduleView,
    TickView,
    Times,
    TriggerSchedule,
)

SCHEDULES = "/v1/schedules"


class ScheduleRoutes(WorkflowRoutes):
    @operation
    async def create_schedule(
        self,
        name: str,
        target: Target | str | None = None,
        *,
        definition: str | None = None,
        declared_by: str | None = None,
        **options: Unpack[ScheduleOptions],
    ) -> ScheduleView:
        """`target` is a handler, its name or a workflow; `definition` names a published workflow instead.

        Raises `Conflict` if the name has other settings.
        """
        settings = await self._schedule_settings(name, target, definition, declared_by, options)
        return await self._request("POST", SCHEDULES, ScheduleView, settings, repeatable=True)

    @operation
    async def put_schedule(
        self,
        name: str,
        target: Target | str | None = None,
        *,
        definition: str | None = None,
        declared_by: str | None = None,
        **options: Unpack[ScheduleOptions],
    ) -> ScheduleView:
        """Creates a schedule, or replaces all of its settings but `paused`, which stays unless it is given."""
        settings = await self._schedule_settings(name, target, definition, declared_by, options)
        return await self._request("PUT", _schedule(name), ScheduleView, settings)

    @operation
    async def get_schedule(self, name: str) -> ScheduleView:
        return await self._request("GET", _schedule(name), ScheduleView)

    @listing
    def list_schedules(self, *, limit: int | None = None) -> AsyncIterator[ScheduleView]:
        return self._list(SCHEDULES, ScheduleView, limit=limit)

    @listing
    def list_ticks(self, name: str, *, limit: int | None = None) -> AsyncIterator[TickView]:
        """What a schedule has started and skipped, newest first."""
        return self._list(_schedule(name, "/ticks"), TickView, limit=limit)

    @operation
    async def delete_schedule(self, name: str) -> ScheduleView:
        return await self._request("DELETE", _schedule(name), ScheduleView)

    @operation
    async def pause_schedule(self, name: str, *, reason: str | None = None) -> ScheduleView:
        return await self._request("POST", _schedule(name, "/pause"), ScheduleView, Control(reason), repeatable=True)

    @operation
    async def resume_schedule(self, name: str, *, reason: str | None = None) -> ScheduleView:
        return await self._request("POST", _schedule(name, "/resume"), ScheduleView, Control(reason), repeatable=True)

    @operation
    async def trigger_schedule(
        self, name: str, *, idempotency_key: str | None = None, reason: str | None = None
    ) -> TickView:
        """Starts its work now. The reply has the `task_id` or `workflow_id`."""
        body = TriggerSchedule(reason, key_or_new(idempotency_key))
        return await self._request("POST", _schedule(name, "/trigger"), TickView, body)

    @operation
    async def backfill_schedule(
        self, name: str, start: datetime, end: datetime, *, force: bool = False, reason: str | None = None
    ) -> list[datetime]:
        """Queues the past ticks from `start` through `end` that have not started, and gives their times.

        Ticks whose history is past the retention may have run already, and are refused without `force`.
        """
        body = Backfill(reason, start=start, end=end, force=force)
        return (await self._request("POST", _schedule(name, "/backfill"), Times, body, repeatable=True)).items

    @operation
    async def preview_schedule(
        self,
        cron: str | None = None,
        *,
        timezone: str = "UTC",
        every: Duration | None = None,
        after: datetime | None = None,
        count: int = 10,
    ) -> list[datetime]:
        body = PreviewSchedule(cron, timezone, None if every is None else to_ms(every, "every"), after, count)
        return (await self._request("POST", f"{SCHEDULES}/preview", Times, body, repeatable=True)).items

    async def _schedule_settings(
        self,
        name: str,
        target: Target | str | None,
        definition: str | None,
        declared_by: str | None,
        options: Mapping[str, Any],
    ) -> ScheduleSettings:
        chosen = target or definition
        if chosen is None or (target and definition):
            raise TypeError("Give a schedule one thing to start: a handler, a workflow or definition=")
        settings = settings_of(chosen, options, is_workflow=target is None)
        if isinstance(chosen, Workflow):
            # An old worker that restarts saves its schedules, and must not bring its version back for everyone else.
            settings = replace(settings, version=settings.version or await self._version_of(chosen, current=False))
        elif settings.handler and not (options.get("queue") or getattr(chosen, "queue_id", None)):
            settings = replace(settings, queue_id=self.queue_id)
        return replace(settings, name=name, declared_by=declared_by)


def _schedule(name: str, rest: str = "") -> str:
    return path(SCHEDULES + "/{}", name) + rest
