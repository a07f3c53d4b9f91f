"""Stands in for a payment provider that does not deduplicate: a second request takes the money again."""


class Declined(Exception):
    pass


class Provider:
    def __init__(self) -> None:
        self.charges: list[tuple[int, int]] = []
        self.refunds: list[tuple[int, int]] = []

    def charge(self, reference: int, cents: int) -> None:
        if cents > 100_000:
            raise Declined("over the card's limit")
        self.charges.append((reference, cents))

    def has_charged(self, reference: int) -> bool:
        return any(charged == reference for charged, _ in self.charges)

    def refund(self, reference: int, cents: int) -> None:
        self.refunds.append((reference, cents))
