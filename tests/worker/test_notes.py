"""Notes and progress from real workers."""

import pytest

from tests.support import eventually

SOURCE = """
    import os, signal
    from orbit_sdk import App, Applied, current_task
    app = App(backend=os.environ.get("BACKEND", "asyncio"))

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    @app.task
    def blocking():
        current_task().note({"bank_ref": "b7"})
        die()

    @app.task
    async def awaited():
        await current_task().note("first")
        await current_task().note_async({"bank_ref": "b7"})
        die()

    def find():
        return Applied(current_task().notes[-1])

    for handler in (blocking, awaited):
        handler.reconciler(after=0.05)(find)

    @app.task
    def chatty():
        current_task().report_progress("small")
        current_task().report_progress("x" * 5120)
        current_task().report_progress(float("nan"))
        return "done"

    @app.task(safety="IDEMPOTENT", max_attempts=3, backoff=0.01)
    def flaky():
        current_task().report_progress((current_task().progress or 0) + 1)
        raise OSError
"""


@pytest.mark.parametrize(("handler", "backend"), [("blocking", "asyncio"), ("awaited", "asyncio"), ("awaited", "trio")])
def test_a_note_outlasts_a_process_that_dies_at_once_and_reaches_the_reconciler(desk, handler, backend):
    desk.worker(source=SOURCE, BACKEND=backend)

    id = desk.submit(handler)

    assert eventually(lambda: desk.task(id)["result"]) == {"bank_ref": "b7"}


def test_bad_progress_harms_no_work_and_a_submit_by_name_gets_the_declared_policy(desk):
    worker = desk.worker(source=SOURCE)

    chatty, flaky = desk.run("chatty"), desk.run("flaky")

    assert (chatty["result"], chatty["progress"]) == ("done", "small")
    assert worker.log.count("its progress is not shown") == 1
    assert (flaky["state"], flaky["attempt_count"], flaky["progress"]) == ("FAILED", 3, 3)
