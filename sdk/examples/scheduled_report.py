"""A nightly report, declared beside its handler and run once by hand.

With `orbit dev` running:  orbit worker scheduled_report:app  and then  python scheduled_report.py
"""

from datetime import timedelta

from orbit_sdk import App, Client, Tick

app = App()


@app.schedule("30 3 * * *", timezone="Europe/Helsinki", input="north", overlap="QUEUE", missed="ALL")
@app.task(safety="IDEMPOTENT")
def sales_report(tick: Tick[str]) -> str:
    # The scheduled time, not the clock: a tick that runs late still reports on its own day.
    return f"Sales in the {tick.input} since {tick.scheduled_at - timedelta(days=1):%F %H:%M} UTC"


if __name__ == "__main__":
    with Client() as client:
        print("Next due at", client.get_schedule("sales_report").next_tick_at)
        tick = client.trigger_schedule("sales_report")
        print(client.task(tick.id, sales_report).result(timeout=60))
