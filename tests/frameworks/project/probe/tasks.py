import asyncio
import threading
from typing import Any

from asgiref.sync import sync_to_async
from catalog.models import Product
from django.db import connection, transaction
from django.utils import timezone, translation

from orbit_sdk import App, Flow, Uncertain

try:
    from django.tasks import task
except ImportError:
    from django_tasks import task

app = App(max_attempts=1)
ran = []
meeting = threading.Barrier(3)


class OutOfTea(Exception):
    pass


def session_id():
    with connection.cursor() as cursor:
        cursor.execute("SELECT CONNECTION_ID()")
        return cursor.fetchone()[0]


@app.task
def session() -> int:
    return session_id()


@app.task
async def async_session() -> int:
    return await sync_to_async(session_id)()


@app.task(isolated=True)
def isolated_session() -> int:
    return session_id()


@app.task
def session_of_own_loop() -> int:
    return asyncio.run(async_session())


@app.task
def drop_own_connection() -> None:
    connection.cursor().execute("KILL CONNECTION_ID()")


@app.task
def leave_transaction_open() -> None:
    transaction.atomic().__enter__()
    Product.objects.create(sku="never", name="Never", cents=1)


@app.task
def in_transaction() -> bool:
    return connection.in_atomic_block or Product.objects.filter(sku="never").exists()


@app.task
async def meet() -> int:
    await sync_to_async(meeting.wait)(30)
    return await async_session()


@app.task
def pool_threads() -> int:
    return sum(thread.name.startswith("ThreadPoolExecutor") for thread in threading.enumerate())


@app.task
def switch_locale() -> list[str]:
    before = [translation.get_language(), timezone.get_current_timezone_name()]
    translation.activate("de")
    timezone.activate("Asia/Tokyo")
    return before


@app.task
def shout(text: str, more: Any = None) -> str:
    ran.append((text, more))
    return translation.gettext_lazy(text.upper())


@app.workflow
def announce(w: Flow, text: str) -> str:
    return w.task("shout", shout, text)


@task
def record(value, *, times=1):
    ran.append(value)
    return [value] * times


@task(takes_context=True, queue_name="default")
async def count_products(context):
    return [await Product.objects.acount(), context.attempt, context.task_result.id]


@task
def fail(uncertain=False):
    raise Uncertain if uncertain else OutOfTea("none left")


@task(backend="retrying", takes_context=True)
def fail_at_first(context):
    if context.attempt == 1:
        raise KeyError("first")
    return context.attempt
