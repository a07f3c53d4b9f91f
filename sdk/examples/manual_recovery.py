"""A step fails for good, and an operator supplies its result. The steps that had succeeded do not run again.

With `orbit dev` running:  orbit worker manual_recovery:app  and  python manual_recovery.py
"""

from dataclasses import dataclass

from orbit_sdk import App, Client, Flow, Permanent, WorkflowFailed

app = App()
TAX_PERCENT = {"DE": 19, "FR": 20}


@dataclass
class Sale:
    country: str
    cents: int


@dataclass
class Invoice:
    number: str
    cents: int
    tax_percent: int


@app.task
def take_number(sale: Sale) -> str:
    print("Took an invoice number", flush=True)
    return f"{sale.country}-0001"


@app.task(safety="IDEMPOTENT")
def look_up_tax(country: str) -> int:
    if country not in TAX_PERCENT:
        raise Permanent(f"No tax rate for {country}")
    return TAX_PERCENT[country]


@app.task
def issue(invoice: Invoice) -> str:
    return f"Invoice {invoice.number}: {invoice.cents * (100 + invoice.tax_percent) // 100} cents"


@app.workflow
def bill(w: Flow, sale: Sale) -> str:
    number = w.task("number", take_number, sale)
    tax_percent = w.task("tax", look_up_tax, sale.country)
    return w.task("issue", issue, Invoice(number, sale.cents, tax_percent))


def main() -> None:
    with Client() as client:
        handle = client.start(bill, Sale("NO", 10_000))
        try:
            handle.result(timeout=60)
        except WorkflowFailed as error:
            print(error)

        # After mending the handler instead, handle.recover("tax") would run the step again.
        handle.recover("tax", action="SKIP", output=25, reason="Rate looked up by hand")
        print(handle.result(timeout=60))


if __name__ == "__main__":
    main()
