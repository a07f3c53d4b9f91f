"""Lists the calls of a code workflow: those in its history and then those that are open, or the other way round."""

import msgspec

from orbit.actors.reads.messages import Get, Select
from orbit.domain.base import under
from orbit.domain.code.records import HistoryPage, page_id
from orbit.domain.workflows.records import Activation, Instance
from orbit.net.api import workflow_views
from orbit.net.api.call import Call
from orbit.net.api.paging import Pager, foreign_cursor
from orbit_sdk.wire.code import Delivered
from orbit_sdk.wire.common import Page, PageQuery
from orbit_sdk.wire.workflows import StepView

PAGES_AT_ONCE = 8
OPEN_AT_ONCE = 1000
MOST_OUTPUT_BYTES = 4 << 20

_decode = msgspec.json.Decoder(Delivered).decode


async def calls_of(call: Call, instance: Instance, query: PageQuery) -> Page[StepView]:
    """A position in the history is a page and an index, and one among the open calls is an id."""
    assert instance.code is not None
    pager, code, shown = Pager.of(call, query), instance.code, list[StepView]()
    page, dot, index = _parts(pager.position or "0.0")
    number, skip = max((int(page), int(index)), (code.first_page, 0)) if dot else (code.pages, 0)
    while number < code.pages:
        ids = tuple(page_id(instance.id, each) for each in range(number, min(code.pages, number + PAGES_AT_ONCE)))
        for stored in await call.read(Get(HistoryPage, ids, is_page=True)):
            for position in range(skip, len(stored.calls)):
                if _is_full(shown, query):
                    return Page(shown, pager.cursor(f"{number}.{position}"))
                shown.append(_past(stored, position, instance))
            number, skip = number + 1, 0
    if len(shown) == query.limit:
        return Page(shown, pager.cursor(f"{number}.0"))
    above, below = under(instance.id)
    steps, last = await call.read(Select(Activation, query.limit - len(shown), {}, above if dot else page, below))
    shown += (workflow_views.open_call(step, instance.revision) for step in steps if not step.seen)
    return Page(shown, pager.cursor(last))


async def newest_calls_of(call: Call, instance: Instance, query: PageQuery) -> Page[StepView]:
    """A position is that of the last call that was shown."""
    assert instance.code is not None
    pager, code, shown = Pager.of(call, query), instance.code, list[StepView]()
    above, end = under(instance.id)
    position = pager.position or ""
    page, dot, index = _parts(position)
    below = None if dot else page or end
    while below is not None:
        steps, below = await call.read(Select(Activation, OPEN_AT_ONCE, {}, above, below, True))
        for step in (step for step in steps if not step.seen):
            if _is_full(shown, query):
                return Page(shown, pager.cursor(position))
            shown.append(workflow_views.open_call(step, instance.revision))
            position = step.id
    before = (int(page), int(index)) if dot else (code.pages, 0)
    for number in range(min(before[0], code.pages - 1), code.first_page - 1, -1):
        for stored in await call.read(Get(HistoryPage, (page_id(instance.id, number),), is_page=True)):
            for place in (place for place in reversed(range(len(stored.calls))) if (number, place) < before):
                if _is_full(shown, query):
                    return Page(shown, pager.cursor(position))
                shown.append(_past(stored, place, instance))
                position = f"{number}.{place}"
    return Page(shown, None)


def _parts(position: str) -> tuple[str, str, str]:
    page, dot, index = position.partition(".")
    if not ((page.isdecimal() and index.isdecimal()) if dot else not page.strip("0123456789abcdef")):
        raise foreign_cursor()
    return page, dot, index


def _is_full(shown: list[StepView], query: PageQuery) -> bool:
    return len(shown) == query.limit or sum(len(each.output) for each in shown) > MOST_OUTPUT_BYTES


def _past(page: HistoryPage, index: int, instance: Instance) -> StepView:
    past = page.calls[index]
    output = None if past.entry is None else _decode(page.entries[past.entry]).value
    return workflow_views.call(past.activation, instance.revision, past.line, output)
