"""Subscriptions and their gaps. Their deliveries are tasks, and are read as such."""

from msgspec.structs import asdict, replace

from orbit.actors.reads.messages import Select
from orbit.actors.triggers.messages import DeleteNamed, FindNamed, SaveSubscription
from orbit.domain.triggers.subscriptions import Gap, Subscription
from orbit.net.api import named, views
from orbit.net.api.call import Call
from orbit.net.api.paging import Pager
from orbit.net.api.routing import route
from orbit_sdk.wire.common import Page, PageQuery
from orbit_sdk.wire.subscriptions import GapView, SubscriptionSettings, SubscriptionView


@route("POST", "/v1/subscriptions", "subscriptions:write", creates=True)
async def create_subscription(call: Call, body: SubscriptionSettings) -> SubscriptionView:
    """Subscribes a handler to later events. The same name and settings again give status 200; others are a conflict."""
    subscription, is_new = await _save(call, None, body)
    call.status = 201 if is_new else 200
    return _view(subscription)


@route("GET", "/v1/subscriptions", "subscriptions:read")
async def list_subscriptions(call: Call, query: PageQuery) -> Page[SubscriptionView]:
    """Lists subscriptions by name."""
    subscriptions, cursor = await named.page(call, "subscription", Subscription, query)
    return Page([_view(subscription) for subscription in subscriptions], cursor)


@route("GET", "/v1/subscriptions/{name}", "subscriptions:read")
async def get_subscription(call: Call, name: str) -> SubscriptionView:
    """Gives a subscription's settings, backlog and latest gap."""
    return _view(await call.ask("subscription", FindNamed(Subscription, name, call.token)))


@route("PUT", "/v1/subscriptions/{name}", "subscriptions:write")
async def put_subscription(call: Call, name: str, body: SubscriptionSettings) -> SubscriptionView:
    """Creates a subscription or replaces all of its settings. Its counts and gaps stay."""
    return _view((await _save(call, name, body))[0])


@route("DELETE", "/v1/subscriptions/{name}", "subscriptions:write")
async def delete_subscription(call: Call, name: str) -> SubscriptionView:
    """Deletes a subscription. Deliveries that it has made still run."""
    return _view(await call.ask("subscription", DeleteNamed(Subscription, name, call.token, call.operator())))


@route("GET", "/v1/subscriptions/{name}/gaps", "subscriptions:read")
async def list_gaps(call: Call, name: str, query: PageQuery) -> Page[GapView]:
    """Lists the runs of matches that were dropped because the backlog was full, newest first."""
    subscription = await call.ask("subscription", FindNamed(Subscription, name, call.token))
    chosen = Select(Gap, query.limit, {"subscription": subscription.uid}, newest_first=True)
    gaps, cursor = await Pager.of(call, query).rows(chosen)
    return Page([_gap_view(gap) for gap in gaps], cursor)


async def _save(call: Call, in_path: str | None, body: SubscriptionSettings) -> tuple[Subscription, bool]:
    save = SaveSubscription(named.name_of(in_path, body.name), body, in_path is not None, call.token, call.operator())
    return await call.ask("subscription", save)


def _view(subscription: Subscription) -> SubscriptionView:
    return SubscriptionView(
        **asdict(replace(subscription.settings, name=subscription.id)),
        matched=subscription.matched,
        backlog=subscription.backlog,
        failed=subscription.failed,
        dropped=subscription.dropped,
        last_gap=_gap_view(subscription.gap) if subscription.gap else None,
        created_at=views.time(subscription.created_at),
        updated_at=views.time(subscription.updated_at),
    )


def _gap_view(gap: Gap) -> GapView:
    count = gap.last - gap.first + 1
    return GapView(gap.id, gap.first, gap.last, count, views.time(gap.first_at), views.time(gap.last_at))
