from datetime import timedelta

from django.core.mail import send_mail
from django.db import transaction
from django.db.models import Count, Sum
from django.utils import formats, translation

from orbit_sdk import App, Applied, NotApplied, Tick, Verdict
from orders.models import Order
from orders.payments import Declined, Provider

try:
    from django.tasks import task
except ImportError:  # Before Django 6.
    from django_tasks import task

SHOP = "shop@example.com"

app = App(fails_on=Order.DoesNotExist)


@app.resource
def provider() -> Provider:
    return Provider()


@app.task(priority="HIGH")
def charge(order_id: int) -> str:
    """It is never repeated blindly: after a time-out or a crash, `find_charge` decides."""
    order = Order.objects.get(pk=order_id)
    if order.state != Order.State.NEW:
        return order.state
    try:
        provider.get().charge(order.pk, order.cents)
    except Declined:
        Order.objects.filter(pk=order_id).update(state=Order.State.DECLINED)
        return Order.State.DECLINED
    return mark_paid(order_id)


@charge.reconciler(after=60)  # Longer than a request can be on its way to the provider.
def find_charge(order_id: int) -> Verdict[str]:
    return Applied(mark_paid(order_id)) if provider.get().has_charged(order_id) else NotApplied()


@transaction.atomic
def mark_paid(order_id: int) -> str:
    if Order.objects.filter(pk=order_id, state=Order.State.NEW).update(state=Order.State.PAID):
        send_receipt.submit_on_commit(order_id)
    return Order.State.PAID


@app.task
def refund(order_id: int, *, reason: str = "") -> None:
    """With no reconciler, a refund whose outcome is unknown waits for a person."""
    order = Order.objects.get(pk=order_id)
    if order.state == Order.State.PAID:
        provider.get().refund(order.pk, order.cents)
        with transaction.atomic():
            Order.objects.filter(pk=order_id).update(state=Order.State.REFUNDED)
            send_email.submit_on_commit(order.email, translation.gettext_lazy("Your refund"), body=reason)


@app.task(safety="IDEMPOTENT")
def expire_unpaid(order_id: int) -> None:
    Order.objects.filter(pk=order_id, state=Order.State.DECLINED).update(state=Order.State.EXPIRED)


@app.task(queue="mail", safety="IDEMPOTENT")  # A second copy of a mail is better than none.
def send_email(to: str, subject: str, body: str = "") -> None:
    send_mail(subject, body, SHOP, [to])


@app.task(queue="mail", safety="IDEMPOTENT")
def send_receipt(order_id: int) -> None:
    order = Order.objects.select_related("product").get(pk=order_id)
    translation.activate(order.language)  # It ends with the attempt.
    amount = formats.number_format(order.cents / 100, 2)
    send_mail(f"Receipt {order.pk}", f"{order.product.name}: {amount}", SHOP, [order.email])


@app.schedule("0 3 * * *", missed="ALL")
@app.task(safety="IDEMPOTENT")
def report_sales(tick: Tick[None]) -> None:
    day = tick.scheduled_at.date() - timedelta(days=1)  # Not the clock: a late run still reports on its own day.
    paid = Order.objects.filter(state=Order.State.PAID, placed_at__date=day)
    sales = paid.aggregate(orders=Count("pk"), cents=Sum("cents", default=0))
    send_email.options(idempotency_key=f"sales {day}").submit(
        SHOP, f"Sales of {day}", "{orders} orders, {cents} cents".format(**sales)
    )


@task
def welcome(email: str) -> int:
    """A task of Django's own Tasks API, as a reusable app would have."""
    return send_mail("Welcome", "Thank you for subscribing.", SHOP, [email])
