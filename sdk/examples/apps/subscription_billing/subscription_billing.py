"""One workflow for each subscriber. It bills monthly, chases a failed payment, and answers the customer's commands."""

import calendar
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

from orbit_sdk import App, Permanent, Run, TaskFailed

app = App()

Plan = Literal["basic", "pro"]
Ending = Literal["cancelled", "lapsed"]

PRICES: dict[Plan, Decimal] = {"basic": Decimal("10.00"), "pro": Decimal("30.00")}
# When a declined renewal is tried again, counted from the day that it was due.
RETRIES = (timedelta(days=3), timedelta(days=7), timedelta(days=14))


@dataclass
class Command:
    kind: Literal["change_plan", "card_updated", "cancel"]
    plan: Plan | None = None


@dataclass
class Account:
    """All that the workflow knows, so it is both its published state and the argument of a restart."""

    customer: str
    plan: Plan
    next_plan: Plan | None  # None once the customer has cancelled
    began: datetime
    months_paid: int = 0
    declines: int = 0

    @property
    def paid_until(self) -> datetime:
        return add_months(self.began, self.months_paid)

    @property
    def next_charge(self) -> datetime:
        return self.paid_until + (RETRIES[self.declines - 1] if self.declines else timedelta())


@app.task
def charge(customer: str, amount: Decimal) -> str:
    """Call your payment provider here. Only a clear refusal is `Permanent`: a time-out must stay unknown."""
    if customer.startswith("declined"):
        raise Permanent("The card was declined")
    print(f"Charged {customer} {amount}")
    return f"payment-{customer}"


@app.task(safety="IDEMPOTENT")
def send_mail(customer: str, template: str) -> None:
    print(f"Mailed {template!r} to {customer}")


@app.workflow
async def subscription(run: Run, customer: str, plan: Plan, account: Account | None = None) -> Ending:
    account = account or Account(customer, plan, plan, began=run.now())
    while True:
        if run.restart_due:
            await run.restart(customer, account.plan, account)
        run.set_state(account)
        try:
            request = await run.request("command", Command, until=account.next_charge)
        except TimeoutError:
            if account.next_plan is None:
                return "cancelled"
            if not await renew(run, account, account.next_plan):
                account.declines += 1
                if account.declines > len(RETRIES):
                    await notify(run, account, "lapsed")
                    return "lapsed"
                await notify(run, account, "payment_failed")
        else:
            if refusal := await obey(run, account, request.payload):
                request.refuse(refusal)
            else:
                request.reply(account)
            if account.next_plan is None and account.declines:
                run.set_state(account)
                return "cancelled"  # No paid time is left to wait out.


async def obey(run: Run, account: Account, command: Command) -> str | None:
    """Gives the reason if it cannot."""
    if command.kind == "cancel":
        account.next_plan = None
    elif command.kind == "card_updated":
        if account.declines and account.next_plan and not await renew(run, account, account.next_plan):
            return "The new card was declined too"
    elif command.plan is None:
        return "Name the new plan"
    else:
        # An upgrade starts now, and costs the difference for the time that is left. A downgrade waits for the renewal.
        if (extra := upgrade_price(account, command.plan, run.now())) > 0:
            if not await pay(run, account, extra):
                return "The card was declined"
            account.plan = command.plan
        account.next_plan = command.plan
    return None


async def renew(run: Run, account: Account, plan: Plan) -> bool:
    if is_paid := await pay(run, account, PRICES[plan]):
        account.plan, account.months_paid, account.declines = plan, account.months_paid + 1, 0
    return is_paid


async def pay(run: Run, account: Account, amount: Decimal) -> bool:
    """If nobody knows whether the charge went through, this waits until someone does."""
    try:
        await run.step(charge, account.customer, amount)
    except TaskFailed:
        return False
    return True


async def notify(run: Run, account: Account, template: str) -> None:
    try:
        await run.step(send_mail, account.customer, template)
    except TaskFailed as error:  # A mail server that is down must not end the subscription.
        run.log.warning("Could not mail %s: %s", account.customer, error)


def upgrade_price(account: Account, plan: Plan, now: datetime) -> Decimal:
    month = account.paid_until - add_months(account.began, account.months_paid - 1)
    days_left = max((account.paid_until - now).days, 0)
    return round((PRICES[plan] - PRICES[account.plan]) * days_left / month.days, 2)


def add_months(moment: datetime, months: int) -> datetime:
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    return moment.replace(year=year, month=month + 1, day=min(moment.day, calendar.monthrange(year, month + 1)[1]))
