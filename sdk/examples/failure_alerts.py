"""A subscription that raises an alert for each failed import.

With `orbit dev` running:  orbit worker failure_alerts:app  and  python failure_alerts.py
"""

from orbit_sdk import App, Client, Permanent, StateEvent

app = App()


@app.task
def import_file(name: str) -> None:
    raise Permanent(f"{name} has no header row")


@app.task
def alert(event: StateEvent) -> str:
    return f"Alert: {event.handler} is {event.state}: {event.error.message if event.error else 'no reason given'}"


if __name__ == "__main__":
    with Client() as client:
        client.put_subscription("alerts", alert, of_handler=import_file, states=["FAILED", "RECONCILING"])
        client.outcomes([client.submit(import_file, "prices.csv")], timeout=60)
        [delivery] = client.list_tasks(handler="alert", limit=1)
        print(client.task(delivery.id, alert).result(timeout=60))
