from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from subscription_billing import Account, Command, app, charge, send_mail, subscription

from orbit.testing import Harness
from orbit_sdk import Permanent, RequestRefused


@dataclass
class Bank:
    orbit: Harness
    declines: bool = False
    payments: list[tuple[str, Decimal]] = field(default_factory=list)

    def charge(self, customer: str, amount: Decimal) -> str:
        if self.declines:
            raise Permanent("The card was declined")
        self.payments.append((str(self.orbit.now.date()), amount))
        return "payment"


@pytest.fixture
def orbit() -> Iterator[Harness]:
    with Harness(app, start=datetime(2030, 1, 31, tzinfo=UTC)) as harness:
        yield harness


@pytest.fixture
def bank(orbit: Harness) -> Bank:
    bank = Bank(orbit)
    orbit.stub(charge, bank.charge)
    return bank


def advance_to(orbit: Harness, year: int, month: int, day: int) -> None:
    orbit.advance(datetime(year, month, day, tzinfo=UTC) - orbit.now)


def test_five_years_with_an_upgrade_a_bad_card_a_downgrade_and_a_cancellation(orbit: Harness, bank: Bank) -> None:
    mails = orbit.stub(send_mail)
    ada = subscription.start("ada", "basic")

    advance_to(orbit, 2031, 4, 15)
    assert ada.request("command", Command("change_plan", "pro"), type=Account).plan == "pro"
    assert bank.payments[-1] == ("2031-04-15", Decimal("10.00"))  # Half a month's difference

    advance_to(orbit, 2032, 6, 1)
    bank.declines = True
    advance_to(orbit, 2032, 7, 5)
    assert (ada.state(Account).declines, len(mails)) == (2, 2)
    bank.declines = False
    assert ada.request("command", Command("card_updated"), type=Account).declines == 0

    orbit.restart(days=2)
    advance_to(orbit, 2033, 1, 10)
    assert ada.request("command", Command("change_plan", "basic"), type=Account).plan == "pro"

    advance_to(orbit, 2035, 1, 10)
    ada.request("command", Command("cancel"))
    assert (ada.result(), str(orbit.now.date())) == ("cancelled", "2035-01-31")
    assert [day for day, _ in bank.payments[:3]] == ["2030-01-31", "2030-02-28", "2030-03-31"]
    assert [amount for _, amount in bank.payments] == [10] * 15 + [10] + [30] * 21 + [10] * 24


def test_it_lapses_after_the_last_retry_even_if_no_mail_can_be_sent(orbit: Harness, bank: Bank) -> None:
    bank.declines = True
    mails = orbit.stub(send_mail, raises=Permanent("No such address"))

    assert subscription.start("ada", "basic").result() == "lapsed"
    assert str(orbit.now.date()) == "2030-02-14"
    assert [mail["template"] for mail in mails] == ["payment_failed"] * 3 + ["lapsed"]


def test_an_upgrade_that_is_declined_changes_nothing(orbit: Harness, bank: Bank) -> None:
    ada = subscription.start("ada", "basic")
    orbit.advance(days=10)
    bank.declines = True

    with pytest.raises(RequestRefused, match="declined"):
        ada.request("command", Command("change_plan", "pro"))
    assert ada.state(Account).next_plan == "basic"


def test_cancelling_while_in_arrears_ends_it_at_once(orbit: Harness, bank: Bank) -> None:
    bank.declines = True
    ada = subscription.start("ada", "basic")
    orbit.advance(days=1)

    ada.request("command", Command("cancel"))
    assert ada.result(timeout=0) == "cancelled"


def test_a_charge_whose_outcome_is_unknown_is_not_made_again(orbit: Harness, bank: Bank) -> None:
    orbit.lose_worker(during=charge)
    ada = subscription.start("ada", "basic")
    orbit.advance(days=20)
    assert (len(bank.payments), orbit.submitted(send_mail)) == (1, [])

    [unknown] = orbit.client.list_tasks(state="RECONCILING")
    orbit.client.resolve_task(unknown.id, "SUCCEEDED", "payment")
    orbit.run_until_idle()
    assert (ada.state(Account).months_paid, len(bank.payments)) == (1, 1)
