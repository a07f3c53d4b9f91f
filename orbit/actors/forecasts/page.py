"""Fills one page with what waiting work can still call, within a limit on its bytes and on the time that it takes."""

from collections.abc import Iterable
from itertools import filterfalse

from msgspec.structs import replace

from orbit.actors.forecasts.messages import GetForecasts, Mark
from orbit.actors.forecasts.snapshots import Snapshots
from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.runtime.actor import ask
from orbit.actors.triggers.messages import ListNamed
from orbit.domain import arguments
from orbit.domain.access import reaches
from orbit.domain.definitions.expressions import encode
from orbit.domain.forecasts import parts, triggered
from orbit.domain.forecasts.forecast import Forecaster, ItemsWanted, Position
from orbit.domain.forecasts.outlook import Outlook, Plans, Snapshot
from orbit.domain.tasks.records import is_drive
from orbit.domain.triggers.schedules import Schedule
from orbit.domain.triggers.subscriptions import Subscription
from orbit.domain.workflows.records import UNFINISHED, Instance, Published
from orbit.store.queries import PAGE_BYTES
from orbit.store.selection import Selection
from orbit.store.sql import Cell
from orbit.store.table import Corrupt
from orbit.store.tables import INSTANCES, TASKS
from orbit_sdk.wire.forecasts import Forecast, FutureCall, FutureRead, Object

INSTANCES_PER_PAGE = 100
ENTRIES_PER_PAGE = 2000


class ForecastPage:
    """Each method fills `items` from `after` on, and gives the mark for the next page, if there may be one."""

    def __init__(self, context: NamespaceContext, request: GetForecasts) -> None:
        self.items: list[Forecast] = []
        self._context, self._token, self._limit, self._queues = context, request.token, request.limit, request.queues
        self._plans, self._snapshots = Plans(context.library), Snapshots(context)
        self._entries = self._size = 0

    async def tasks(self, after: Mark | None) -> Mark | None:
        """Newest first, so that the list ends however fast tasks arrive."""
        context, where = self._context, dict[str, Cell | tuple[Cell, ...]](state=("QUEUED", "RUNNING", "RECONCILING"))
        if (queues := self._queues) is not None:
            where["queue"] = queues[0] if len(queues) == 1 else queues
        found = await context.records.select(Selection(TASKS, self._limit, where, None, after and after[0], True))
        tasks = []
        for task in found.records:
            if self._size < PAGE_BYTES:
                tasks.append(task)
                self._size += task.spec.input if isinstance(task.spec.input, int) else len(task.spec.input)
        last = found.resume_at if len(tasks) == len(found.records) else tasks[-1].id
        self._add_damaged(corrupt.key for corrupt in found.corrupt if corrupt.key >= (last or ""))
        with context.records.reading() as reading:
            ended = await reading.fetch_inputs([(task.id, task.spec.input) for task in tasks])
            tasks = [task for task in tasks if task.id not in ended]
            for task in filterfalse(is_drive, tasks):  # A drive's instance speaks for it.
                spec = task.spec
                try:
                    given = parts.given(*arguments.unpack(reading.input_of(task.id, spec.input), spec.has_arguments))
                except Corrupt:
                    self._add_damaged([task.id])
                else:
                    call = given.call(spec.handler, spec.version, spec.queue, (), task.state == "RECONCILING")
                    self.items.append(Forecast(task.id, [call], []))
        return None if last is None else (last, None)

    async def workflows(self, after: Mark | None) -> Mark | None:
        """Oldest first, so that a child that starts meanwhile is still to come."""
        above = None if after is None else after[0] if after[1] is None else _before(after[0])
        chosen = Selection(INSTANCES, min(self._limit, INSTANCES_PER_PAGE), {"state": UNFINISHED}, above)
        found = await self._context.records.select(chosen)
        visible = [each for each in found.records if each.code is not None or self._reaches(each)]
        snapshots = await self._snapshots.of(visible) if visible else {}
        unread = {each.id for each in visible}.difference(snapshots)
        instances, mark = {each.id: each for each in found.records}, after
        for key in sorted([*instances, *(corrupt.key for corrupt in found.corrupt)]):
            if key in unread or (mark is not after and self._is_full()):
                return mark
            if key in instances and key not in snapshots:
                self._add_forbidden(self._published(instances[key]))
            elif key not in instances or isinstance(snapshot := snapshots[key], Corrupt):
                self._add_damaged([key])
            elif snapshot and not self._reaches(snapshot.instance):
                # Only the instance knows which queues its code has used.
                entries = Forecaster(self._plans.outlook(snapshot)).entries()
                calls = (entry for _, entry in entries if isinstance(entry, FutureCall))
                handlers = {(call.handler, call.handler_version, call.queue_id) for call in calls}
                self._add_forbidden(self._published(snapshot.instance), sorted(handlers))
            elif snapshot and (position := await self._add_instance(snapshot, _position_in(key, after))) is not None:
                return key, position
            mark = key, None
        return None if found.resume_at is None else (found.resume_at, None)

    async def schedules(self, after: Mark | None) -> Mark | None:
        context, mark = self._context, after
        found = await ask(context.refs["schedule"], ListNamed(Schedule, _first_name(after), self._limit))
        for schedule in found:
            if mark is not after and self._is_full():
                return mark
            settings, tick = schedule.settings, triggered.next_tick(schedule, context.dispatcher.now)
            item = Forecast(schedule.id, [], [], settings.definition, settings.declared_by)
            if settings.handler is None:
                published = context.library.find(settings.definition or "", settings.version)
                if not (schedule.is_open_to(self._token) and reaches(self._token.queues, published.guard)):
                    self._add_forbidden(published)
                else:
                    outlook = Outlook(self._plans, context.library.plan(published), tick)
                    if (position := await self._add(item, outlook, _position_in(schedule.id, after))) is not None:
                        return schedule.id, position
                    if outlook.code_result() and settings.version is None:
                        item.calls[:] = (replace(call, takes_newest=True) for call in item.calls)
            elif schedule.is_open_to(self._token):
                self._note(item, tick.call(settings.handler, settings.handler_version, settings.queue_id))
                self.items.append(item)
            mark = schedule.id, None
        return mark if len(found) == self._limit else None

    async def subscriptions(self, after: Mark | None) -> Mark | None:
        context = self._context
        found = await ask(context.refs["subscription"], ListNamed(Subscription, _first_name(after), self._limit))
        for subscription in found:
            calls = triggered.deliveries(subscription, context.dispatcher.now)
            if subscription.is_open_to(self._token):
                self.items.append(Forecast(subscription.id, calls, []))
            elif self._token.allows(subscription.queue):
                # Its filter is not for this token to see, but the fields of an event are no secret.
                self.items.append(Forecast(None, [replace(calls[0], input=Object(triggered.ANY_EVENT))], []))
        return (found[-1].id, None) if len(found) == self._limit else None

    async def _add_instance(self, snapshot: Snapshot, start: Position) -> Position | None:
        instance = snapshot.instance
        if instance.completed_at is not None:
            return None
        try:
            await self._snapshots.add_work_in_flight(snapshot)
            item = Forecast(instance.id, [], [], instance.definition)
            return await self._add(item, self._plans.outlook(snapshot), start)
        except Corrupt:
            self._add_damaged([instance.id])
            return None

    async def _add(self, item: Forecast, outlook: Outlook, start: Position) -> Position | None:
        """Gives the position to go on from, if the page is full before the end."""
        self.items.append(item)
        for position, entry in Forecaster(outlook).entries(start):
            if isinstance(entry, ItemsWanted):
                await self._snapshots.fill(entry)
            elif position > start and self._is_full():
                return position
            else:
                self._note(item, entry)
        return None

    def _note(self, item: Forecast, entry: FutureCall | FutureRead | None) -> None:
        self._entries += 1
        self._size += len(encode(entry))
        if isinstance(entry, FutureCall) and self._token.allows(entry.queue_id):
            item.calls.append(entry)
        elif isinstance(entry, FutureRead):
            item.reads.append(entry)

    def _add_damaged(self, ids: Iterable[str]) -> None:
        self.items += (Forecast(each if self._token.queues is None else None, [], [], unread="DAMAGED") for each in ids)

    def _add_forbidden(self, published: Published, handlers: Iterable[tuple[str, int, str]] = ()) -> None:
        """The token may know which handlers its own queues need, and no more."""
        item = Forecast(None, [], [], published.name, unread="FORBIDDEN")
        for handler, version, queue in handlers or published.handlers:
            if self._token.allows(queue):
                self._note(item, FutureCall(handler, version, queue, parts.UNKNOWN))
        if item.calls:
            self.items.append(item)

    def _reaches(self, instance: Instance) -> bool:
        return reaches(self._token.queues, self._published(instance).guard)

    def _published(self, instance: Instance) -> Published:
        return self._context.library.find(instance.definition, instance.version)

    def _is_full(self) -> bool:
        is_large = self._size >= PAGE_BYTES or self._snapshots.size >= 4 * PAGE_BYTES
        return is_large or self._entries >= ENTRIES_PER_PAGE


def _first_name(after: Mark | None) -> str:
    return "" if after is None else after[0] + ("\0" if after[1] is None else "")


def _position_in(key: str, after: Mark | None) -> Position:
    return after[1] or () if after and after[0] == key else ()


def _before(hex_id: str) -> str:
    return f"{max(0, int(hex_id, 16) - 1):0{len(hex_id)}x}"
