"""Tokens, the operation audit and quarantine."""

from orbit.actors.operations.messages import ListTokens, Release, RevokeToken, SaveToken
from orbit.actors.reads.messages import Select
from orbit.domain.access import AuditEntry, Quarantined, delegate, new_identity
from orbit.net.api import views
from orbit.net.api.call import Call
from orbit.net.api.listing import newest
from orbit.net.api.paging import Pager
from orbit.net.api.routing import route
from orbit_sdk.wire.access import AuditQuery, AuditView, CreateToken, QuarantineView, TokenView
from orbit_sdk.wire.common import Control, Page, PageQuery


@route("GET", "/v1/token", "any")
async def get_own_token(call: Call) -> TokenView:
    """Gives the caller's own token: its name, scopes and queues."""
    return views.token(call.token)


@route("GET", "/v1/tokens", "tokens:read")
async def list_tokens(call: Call, query: PageQuery) -> Page[TokenView]:
    """Lists tokens, newest first, without their secrets."""
    call.token.require_all_queues()
    pager = Pager.of(call, query)
    found = await call.ask("tokens", ListTokens(pager.position, query.limit + 1))
    shown = [views.token(token) for token in found[: query.limit]]
    return Page(shown, pager.cursor(shown[-1].id if len(found) > len(shown) else None))


@route("POST", "/v1/tokens", "tokens:write", creates=True)
async def create_token(call: Call, body: CreateToken) -> TokenView:
    """Makes a token that allows no more than the caller's. This reply alone shows its secret."""
    now = call.node_state.clock.now()
    token_id, secret = new_identity(now, call.node_state.entropy)
    token = delegate(call.token, body, token_id, secret, now)
    await call.ask("tokens", SaveToken(token, call.operator()))
    return views.token(token, secret)


@route("POST", "/v1/tokens/{token_id}/revoke", "tokens:write")
async def revoke_token(call: Call, token_id: str, body: Control) -> TokenView:
    """Revokes a token at once, and ends the worker connections that use it."""
    return views.token(await call.ask("tokens", RevokeToken(token_id, call.token, call.operator(body.reason))))


@route("GET", "/v1/audit", "audit:read")
async def list_audit(call: Call, query: AuditQuery) -> Page[AuditView]:
    """Lists who did what, newest first."""
    call.token.require_all_queues()

    def is_wanted(entry: AuditEntry) -> bool:
        is_action = query.action in (None, entry.action, entry.action.partition(".")[0])
        return is_action and query.target in (None, entry.target) and query.token_name in (None, entry.by.token_name)

    pager, is_scan = Pager.of(call, query), bool(query.action or query.target or query.token_name)
    found = await newest(call, AuditEntry, {}, query, pager.last_id(), query.limit, is_scan)
    found = found.those(is_wanted).first(query.limit)
    return found.page(pager, list(map(_audit_view, found.records)))


@route("GET", "/v1/quarantine", "tasks:read")
async def list_quarantine(call: Call, query: PageQuery) -> Page[QuarantineView]:
    """Lists the tasks and workflows that were set aside."""
    call.token.require_all_queues()
    entries, cursor = await Pager.of(call, query).rows(Select(Quarantined, query.limit, newest_first=True))
    return Page([_quarantine_view(entry) for entry in entries], cursor)


@route("POST", "/v1/quarantine/{item_id}/release", "tasks:control")
async def release_from_quarantine(call: Call, item_id: str, body: Control) -> QuarantineView:
    """Lets a task or workflow go on, once its row or the fault is mended."""
    call.token.require_all_queues()
    return _quarantine_view(await call.ask("quarantine", Release(item_id, call.operator(body.reason))))


def _audit_view(entry: AuditEntry) -> AuditView:
    by = entry.by
    at = views.time(entry.at)
    return AuditView(
        entry.id,
        at,
        by.token_id,
        by.token_name,
        entry.action,
        entry.target,
        by.reason,
        entry.detail,
        by.request_id,
        entry.count,
        entry.filter,
    )


def _quarantine_view(entry: Quarantined) -> QuarantineView:
    return QuarantineView(entry.id, entry.kind, entry.reason, views.time(entry.at))
