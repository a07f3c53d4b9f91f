"""Puts statements into packets that a server's `max_allowed_packet` admits."""

import re
from collections.abc import Iterable, Iterator

PACKET_BYTES = 256 << 10
SHORT_STATEMENT_BYTES = 200
SMALLEST_PACKET_LIMIT = 1 << 20
PART_DIGITS = 512 << 10
LONG_LITERAL = re.compile(r"X'([0-9a-f]{128,})'")


def packets(statements: Iterable[str], limit: int) -> Iterator[tuple[str, bool]]:
    """Each with whether more follow. Most transactions fit one, so they hold no lock while a node is frozen."""
    packet: list[str] = []
    size = 0
    for whole in statements:
        for statement in (whole,) if len(whole) < limit else _in_parts(whole):
            full = size > PACKET_BYTES and len(statement) > SHORT_STATEMENT_BYTES
            if packet and (full or size + len(statement) >= limit):
                yield ";".join(packet), True
                packet, size = [], 0
            packet.append(statement)
            size += len(statement) + 1
    yield ";".join(packet), False


def _in_parts(statement: str) -> list[str]:
    """Sends the statement's values ahead of it, as variables of the session."""
    assignments: list[str] = []

    def send_ahead(literal: re.Match[str]) -> str:
        digits, names = literal[1], []
        for start in range(0, len(digits), PART_DIGITS):
            names.append(f"@part{len(assignments)}")
            assignments.append(f"SET {names[-1]}=X'{digits[start : start + PART_DIGITS]}'")
        # CONCAT's result may be no longer than a packet. On MySQL, GROUP_CONCAT's may.
        return names[0] if len(names) == 1 else f"(SELECT GROUP_CONCAT({','.join(names)}))"

    shortened = LONG_LITERAL.sub(send_ahead, statement)
    return [*assignments, shortened]
