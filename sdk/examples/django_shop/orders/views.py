from datetime import timedelta

from catalog.models import Product
from django.db import transaction
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_POST

from orders import tasks
from orders.models import Order


@require_POST
def checkout(request):
    with transaction.atomic():
        product = get_object_or_404(Product.objects.select_for_update(), sku=request.POST["sku"])
        order = Order.objects.create(
            email=request.POST["email"],
            language=request.POST.get("language", "en"),
            product=product,
            cents=product.cents,
        )
        tasks.charge.options(mutex_key=f"order {order.pk}").submit_on_commit(order.pk)
        tasks.expire_unpaid.options(delay=timedelta(days=1)).submit_on_commit(order.pk)
        if not product.stock:
            transaction.set_rollback(True)  # The tasks go with the order.
            return JsonResponse({"error": "sold out"}, status=409)
        Product.objects.filter(pk=product.pk).update(stock=product.stock - 1)
    return JsonResponse({"order": order.pk}, status=201)


@require_POST
def request_refund(request, order_id):
    refund = tasks.refund.options(mutex_key=f"order {order_id}")
    return JsonResponse({"task": refund.submit(order_id, reason=request.POST.get("reason", "")).id}, status=202)


@require_POST
def subscribe(request):
    return JsonResponse({"task": tasks.welcome.enqueue(request.POST["email"]).id}, status=202)
