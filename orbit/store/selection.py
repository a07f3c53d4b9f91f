"""Which rows of a table a reader wants."""

from typing import Generic

from msgspec import Struct

from orbit.store.sql import Cell, row
from orbit.store.table import R, Table

MOST_BRANCHES = 8  # An index serves a filter with up to this many values, each with a query of its own.


class Selection(Struct, Generic[R], frozen=True):
    """Rows in order of id, strictly between `above` and `below`. A tuple in `where` means any of its values."""

    table: Table[R]
    limit: int
    where: dict[str, Cell | tuple[Cell, ...]] = {}
    above: str | None = None
    below: str | None = None
    newest_first: bool = False
    completed_before: int | None = None

    def conditions(self, namespace: int, leaving_out: tuple[str, ...] = ()) -> list[str]:
        """All but those on the id."""
        terms = [f"namespace={namespace}"]
        terms += (f"{name} IN {row(each_of(cell))}" for name, cell in self.where.items() if name not in leaving_out)
        return terms if self.completed_before is None else [*terms, f"completed_at<{self.completed_before}"]


def each_of(cell: Cell | tuple[Cell, ...]) -> tuple[Cell, ...]:
    return cell if isinstance(cell, tuple) else (cell,)
