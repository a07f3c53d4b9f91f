"""Handlers whose annotations cannot be evaluated where they stand."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pydantic

from orbit_sdk import App

if TYPE_CHECKING:
    from decimal import Decimal

    from no_such_package import Missing

    Prices = list[Decimal]

app = App()


@app.task
def total(prices: Prices) -> Decimal:
    return sum(prices)


@app.task
def later(invoice: Invoice) -> Invoice:
    return invoice


@app.task
def gives_missing(number: int) -> Missing:
    return {"number": number}


@app.task
def takes_missing(thing: Missing) -> None:
    pass


@dataclass
class Invoice:
    amount: Decimal
    payer: Payer


class Payer(pydantic.BaseModel):
    address: Address


class Address(pydantic.BaseModel):
    town: str
