"""Stands in for a supplier's API, which allows two requests a second."""

REQUESTS_PER_SECOND = 2


class TooManyRequests(Exception):
    pass


async def fetch_stock(sku: str) -> int:
    return 10 * len(sku)
