"""Cursors, which belong to one list with one set of filters."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from datetime import datetime
from hashlib import blake2b

from msgspec import Struct, structs

from orbit.actors.reads.messages import R, Select
from orbit.domain.base import Refused, first_id_at, to_micros
from orbit.net.api.call import Call
from orbit_sdk.wire.common import PageQuery

SEAL_BYTES = 8


class Pager:
    def __init__(self, call: Call, cursor: str | None, filters: Struct | None = None) -> None:
        """`position` is where the last page ended."""
        given = {} if filters is None else structs.asdict(filters)
        chosen = {name: value for name, value in given.items() if name not in ("limit", "cursor")}
        self._call = call
        self._list = repr((call.token.namespace, call.request.target.partition(b"?")[0], chosen)).encode()
        self.position = self._open(cursor) if cursor else None

    @classmethod
    def of(cls, call: Call, query: PageQuery) -> "Pager":
        return cls(call, query.cursor, query)

    def cursor(self, position: str | None) -> str | None:
        if position is None:
            return None
        return urlsafe_b64encode(self._seal(position.encode()) + position.encode()).decode().rstrip("=")

    def last_id(self) -> str | None:
        """The position in a list by id. It goes into SQL as it is."""
        if self.position is not None and (self.position.strip("0123456789abcdef") or len(self.position) % 2):
            raise foreign_cursor()
        return self.position

    def names(self, names: Iterable[str], limit: int) -> tuple[list[str], str | None]:
        """A page of names held in memory, in order."""
        rest = sorted(name for name in names if self.position is None or name > self.position)
        return rest[:limit], self.cursor(rest[limit - 1] if len(rest) > limit else None)

    async def rows(self, select: Select[R]) -> tuple[list[R], str | None]:
        if (last_id := self.last_id()) is not None:
            select = structs.replace(select, **{"below" if select.newest_first else "above": last_id})
        records, resume_at = await self._call.read(select)
        return records, self.cursor(resume_at)

    def _seal(self, position: bytes) -> bytes:
        return blake2b(self._list + position, digest_size=SEAL_BYTES).digest()

    def _open(self, cursor: str) -> str:
        try:
            data = urlsafe_b64decode(cursor + "==")
            if data[:SEAL_BYTES] == self._seal(data[SEAL_BYTES:]):
                return data[SEAL_BYTES:].decode()
        except ValueError:
            pass
        raise foreign_cursor()


def created_between(after: datetime | None, before: datetime | None) -> tuple[str | None, str | None]:
    """Bounds on ids for things created at or after `after`, and before `before`."""
    return (
        None if after is None else first_id_at(to_micros(after, "created_after")),
        None if before is None else first_id_at(to_micros(before, "created_before")),
    )


def foreign_cursor() -> Refused:
    return Refused("INVALID_ARGUMENT", "`cursor` is not from this list: pass its `next_cursor`, with the same filters")
