"""Lists the calls of a code workflow: those in its history, and then those that are open."""

import msgspec

from orbit.actors.reads.messages import Get, Select
from orbit.domain.base import under
from orbit.domain.code.calls import decode_call
from orbit.domain.code.records import HistoryPage, page_id
from orbit.domain.workflows.records import Activation, Instance
from orbit.net.api import workflow_views
from orbit.net.api.call import Call
from orbit.net.api.paging import Pager, foreign_cursor
from orbit_sdk.wire.code import Delivered
from orbit_sdk.wire.common import Page, PageQuery
from orbit_sdk.wire.workflows import StepView

PAGES_AT_ONCE = 8

_decode = msgspec.json.Decoder(Delivered).decode


async def calls_of(call: Call, instance: Instance, query: PageQuery) -> Page[StepView]:
    """A position in the history is a page and an index, and one among the open calls is an id."""
    assert instance.code is not None
    pager, code, shown = Pager.of(call, query), instance.code, list[StepView]()
    page, dot, index = (pager.position or "0.0").partition(".")
    if not ((page.isdecimal() and index.isdecimal()) if dot else not page.strip("0123456789abcdef")):
        raise foreign_cursor()
    number, skip = max((int(page), int(index)), (code.first_page, 0)) if dot else (code.pages, 0)
    while number < code.pages:
        ids = tuple(page_id(instance.id, each) for each in range(number, min(code.pages, number + PAGES_AT_ONCE)))
        for stored in await call.read(Get(HistoryPage, ids, is_page=True)):
            for position, past in list(enumerate(stored.calls))[skip:]:
                if len(shown) == query.limit or sum(len(each.output) for each in shown) > 4 << 20:
                    return Page(shown, pager.cursor(f"{number}.{position}"))
                output = None if past.entry is None else _decode(stored.entries[past.entry]).value
                shown.append(workflow_views.call(past.activation, instance.revision, past.line, output))
            number, skip = number + 1, 0
    if len(shown) == query.limit:
        return Page(shown, pager.cursor(f"{number}.0"))
    above, below = under(instance.id)
    steps, last = await call.read(Select(Activation, query.limit - len(shown), {}, above if dot else page, below))
    shown += (
        workflow_views.call(step, instance.revision, decode_call(step.call).line) for step in steps if not step.seen
    )
    return Page(shown, pager.cursor(last))
