"""Run by Django's own runner, since a process can have only one set of settings."""

from datetime import timedelta
from unittest import mock

from catalog.models import Product
from django import test
from django.core.exceptions import ImproperlyConfigured
from django.db import NotSupportedError, connection, transaction
from django.utils import translation
from django.utils.functional import SimpleLazyObject, lazy
from django.utils.safestring import mark_safe
from project.testing import TestCase

from orbit.testing import Harness
from orbit_sdk import App, default_client
from orbit_sdk.django import discover, submit_on_commit, using
from orbit_sdk.django.tasks_api import exceptions, signals
from probe import tasks


class Case(TestCase):
    def setUp(self):
        super().setUp()
        tasks.ran.clear()

    def finished(self, result):
        self.orbit.advance(minutes=10)
        result.refresh()
        return result


class BackendTests(Case):
    def test_a_result_follows_its_task(self):
        result = tasks.record.using(queue_name="reports", priority=7).enqueue("tea", times=2)
        self.assertEqual((result.status, result.attempts), ("READY", 0))

        self.assertEqual(self.finished(result).return_value, ["tea", "tea"])
        again = tasks.record.get_result(result.id)
        self.assertEqual((again.task, again.args, again.kwargs), (result.task, ["tea"], {"times": 2}))
        self.assertEqual((again.attempts, again.errors), (1, []))
        self.assertLessEqual(again.started_at, again.finished_at)
        self.assertEqual(self.orbit.client.get_task(result.id).queue_id, "reports")

    def test_priorities_and_deferral(self):
        tasks.record.using(run_after=self.orbit.now + timedelta(hours=1), priority=100).enqueue("later")
        for priority in (-1, 0, 10, 100):
            tasks.record.using(priority=priority).enqueue(priority)

        self.orbit.run_until_idle()
        self.assertEqual(tasks.ran, [100, 10, 0, -1])
        self.orbit.advance(hours=1)
        self.assertEqual(tasks.ran[4:], ["later"])

    def test_an_async_task_gets_its_context_and_sees_the_tests_rows(self):
        Product.objects.create(sku="tea", name="Tea", cents=1)

        result = self.finished(tasks.count_products.enqueue())

        self.assertEqual(result.return_value, [1, 1, result.id])

    async def test_the_async_methods(self):
        result = await tasks.record.aenqueue(1)

        self.assertEqual((await tasks.record.aget_result(result.id)).status, "READY")

    def test_a_task_that_raises_has_failed(self):
        with self.assertLogs(level="ERROR"):
            result = self.finished(tasks.fail.enqueue())

        [error] = result.errors
        self.assertEqual((result.status, error.exception_class), ("FAILED", tasks.OutOfTea))
        self.assertIn("none left", error.traceback)

    def test_a_backend_can_retry(self):
        with self.assertLogs(level="ERROR"):
            result = self.finished(tasks.fail_at_first.enqueue())

        self.assertEqual((result.return_value, [each.exception_class for each in result.errors]), (2, [KeyError]))

    def test_an_unknown_outcome_is_not_failed_until_a_person_says_so(self):
        for name in ("record", "fail_at_first", "fail_at_first"):
            self.orbit.lose_worker(during=f"probe.tasks.{name}")
        results = [tasks.record.enqueue(1), tasks.fail_at_first.enqueue(), tasks.fail.enqueue(uncertain=True)]

        with self.assertLogs(level="ERROR"):
            self.assertEqual([self.finished(each).status for each in results], ["RUNNING"] * 3)
        for each in results:
            self.orbit.client.resolve_task(each.id, "FAILED")
            self.assertEqual(self.finished(each).status, "FAILED")

    def test_a_task_that_is_cancelled_unrun_has_failed(self):
        result = tasks.record.enqueue(1)
        self.orbit.client.cancel_task(result.id)

        self.assertEqual((self.finished(result).status, len(result.errors)), ("FAILED", 1))

    def test_signals(self):
        seen = []

        def receive(task_result, **_):
            seen.append(task_result.status)

        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(receive)

        self.finished(tasks.record.enqueue(1))

        self.assertEqual(seen, ["READY", "RUNNING", "SUCCESSFUL"])

    def test_unknown_results_and_wrong_calls(self):
        for id in ("nonsense", "0" * 32, tasks.shout.submit("tea").id):
            self.assertRaises(exceptions.TaskResultDoesNotExist, tasks.record.get_result, id)
        self.assertRaisesMessage(TypeError, "record() missing a required argument", tasks.record.enqueue)
        self.assertRaisesMessage(TypeError, "primary key", tasks.record.enqueue, Product())
        self.assertRaises(TypeError, tasks.record.enqueue, self.orbit.now)


class ValueTests(Case):
    def test_lazy_and_safe_strings_are_text(self):
        yes, bold = translation.gettext_lazy("Yes"), mark_safe("<b>")
        with translation.override("de"):
            handle = tasks.shout.submit(yes, more={yes: [bold, lazy(mark_safe, str)("<i>")], bold: yes})
            result = tasks.record.enqueue(yes)

        self.assertEqual(handle.result(), "JA")
        self.assertEqual(tasks.ran[0], ("Ja", {"Ja": ["<b>", "<i>"], "<b>": "Ja"}))
        self.assertEqual(self.finished(result).return_value, ["Ja"])
        self.assertRaises(TypeError, tasks.shout.submit, lazy(list, list)())

    def test_models_and_queries_are_refused_with_the_fix(self):
        for value in (Product(), SimpleLazyObject(Product), Product.objects.all(), Product.objects):
            with self.assertNumQueries(0), self.assertRaisesMessage(TypeError, "primary key"):
                tasks.shout.submit("tea", more=[value])

        def ship(product: Product): ...

        self.assertRaisesMessage(TypeError, "primary key", App().task, ship)


@test.override_settings(ORBIT={"OUTBOX_DATABASES": ["default", "second"]})
class OutboxTests(test.TransactionTestCase):
    databases = "__all__"

    def setUp(self):
        self.orbit = self.enterContext(Harness(discover()))

    def test_work_follows_the_commit_of_its_own_savepoint(self):
        with transaction.atomic():
            submit_on_commit(tasks.shout, "kept")
            submit_on_commit(tasks.announce, text="started")
            with transaction.atomic():
                tasks.shout.submit_on_commit("undone")
                transaction.set_rollback(True)
            self.assertEqual(self.orbit.submitted(tasks.shout), [])
        tasks.shout.submit_on_commit("outside")

        self.orbit.run_until_idle()

        self.assertCountEqual(self.orbit.submitted(tasks.shout), ["kept", "started", "outside"])

    def test_the_database_is_the_one_in_a_transaction_or_the_one_named(self):
        with transaction.atomic(using="second"):
            tasks.shout.submit_on_commit("undone")
            with transaction.atomic(), using("second"):
                tasks.shout.submit_on_commit("undone too")
            transaction.set_rollback(True, using="second")
        with transaction.atomic(using="second"):
            tasks.shout.submit_on_commit("kept")

        self.assertEqual(self.orbit.submitted(tasks.shout), ["kept"])

    def test_a_database_with_no_outbox_is_refused(self):
        with transaction.atomic(using="third"), self.assertRaisesMessage(ImproperlyConfigured, "OUTBOX_DATABASES"):
            tasks.shout.submit_on_commit("tea")
        with mock.patch.object(connection, "vendor", "oracle"), self.assertRaisesMessage(NotSupportedError, "MySQL"):
            tasks.shout.submit_on_commit("tea")


class SettingTests(test.SimpleTestCase):
    def test_the_setting_configures_the_default_client(self):
        with self.settings(ORBIT={"URL": "http://127.0.0.1:1", "TOKEN": "token", "QUEUE_ID": "shop"}):
            self.assertEqual(default_client().queue_id, "shop")

    def test_an_unknown_key_is_named(self):
        with self.assertRaisesMessage(ImproperlyConfigured, "no key 'TOKN'"), self.settings(ORBIT={"TOKN": "token"}):
            pass
