"""Stands in for the warehouse, the bank and the carrier. It deduplicates nothing, so a repeat would show."""

from pathlib import Path

JOURNAL = Path("journal.txt")


def record(order_id: str, action: str) -> None:
    with JOURNAL.open("a") as journal:
        journal.write(f"{action} {order_id}\n")


def history(order_id: str) -> list[str]:
    entries = (line.split(" ", 1) for line in JOURNAL.read_text().splitlines())
    return [action for action, of_order in entries if of_order == order_id]


def bank_is_closed() -> bool:
    """While this file exists, the bank refuses refunds and answers no questions."""
    return Path("bank-closed").exists()
