from datetime import UTC, datetime

from catalog.models import Product
from django.core import mail
from project.testing import TestCase

from orders import tasks
from orders.models import Order
from orders.payments import Provider


class OrderTests(TestCase):
    def setUp(self):
        super().setUp()
        self.provider = Provider()
        self.orbit.stub_resource(tasks.provider, self.provider)
        self.tea = Product.objects.create(sku="tea", name="Tea", cents=450, stock=2)

    def buy(self, **fields):
        with self.committing():
            return self.client.post("/orders", {"sku": "tea", "email": "ada@example.com", **fields})

    def work(self, **time):
        """Tasks commit too, and what they submit then runs in turn."""
        with self.committing():
            self.orbit.advance(**time)
        self.orbit.run_until_idle()

    def test_an_order_is_charged_and_gets_a_receipt_in_its_language(self):
        self.buy(language="de")
        self.buy()

        self.work()

        self.assertEqual([order.state for order in Order.objects.all()], ["PAID", "PAID"])
        self.assertCountEqual([message.body for message in mail.outbox], ["Tea: 4,50", "Tea: 4.50"])

    def test_an_order_that_is_rolled_back_is_never_charged(self):
        Product.objects.update(stock=0)

        self.assertEqual(self.buy().status_code, 409)

        self.assertEqual(self.orbit.submitted(tasks.charge), [])

    def test_a_worker_that_dies_after_the_charge_does_not_charge_again(self):
        self.orbit.lose_worker(during=tasks.charge)
        order = self.buy().json()["order"]

        self.work(minutes=5)

        self.assertEqual(self.provider.charges, [(order, 450)])
        self.assertEqual([task.state for task in self.orbit.client.list_tasks(handler="charge")], ["SUCCEEDED"])
        self.assertEqual(len(mail.outbox), 1)

    def test_a_worker_that_dies_before_the_charge_is_made_up_for(self):
        self.orbit.lose_worker(during=tasks.charge, after_effect=False)
        order = self.buy().json()["order"]

        self.work(minutes=5)

        self.assertEqual(self.provider.charges, [(order, 450)])

    def test_a_declined_order_expires(self):
        Product.objects.update(cents=500_000)
        self.buy()

        self.work(hours=25)

        self.assertEqual(Order.objects.get().state, "EXPIRED")

    def test_two_requests_refund_once(self):
        order = self.buy().json()["order"]
        self.work()

        for _ in range(2):
            self.client.post(f"/orders/{order}/refund", {"reason": "It was cold"})
        self.work()

        self.assertEqual(self.provider.refunds, [(order, 450)])
        self.assertEqual((mail.outbox[-1].subject, mail.outbox[-1].body), ("Your refund", "It was cold"))

    def test_the_nightly_report(self):
        placed_at = datetime(2030, 1, 1, 9, tzinfo=UTC)
        Order.objects.create(email="ada@example.com", product=self.tea, cents=450, state="PAID", placed_at=placed_at)
        declared = tasks.app.schedules["report_sales"]
        self.orbit.client.create_schedule("report_sales", declared.target, **declared.options)

        self.work(days=1)

        self.assertEqual([(m.subject, m.body) for m in mail.outbox], [("Sales of 2030-01-01", "1 orders, 450 cents")])

    def test_a_subscriber_is_welcomed(self):
        task_id = self.client.post("/newsletter", {"email": "ada@example.com"}).json()["task"]

        self.work()

        self.assertEqual(tasks.welcome.get_result(task_id).return_value, 1)
        self.assertEqual(mail.outbox[0].to, ["ada@example.com"])
