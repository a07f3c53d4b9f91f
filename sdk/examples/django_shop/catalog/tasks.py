from django.utils.text import slugify

from catalog import supplier
from catalog.models import Product, SearchEntry
from orbit_sdk import App, Tick

app = App(safety="IDEMPOTENT", fails_on=Product.DoesNotExist)


@app.task(priority="LOW")
def reindex(product_id: int) -> None:
    product = Product.objects.get(pk=product_id)
    SearchEntry.objects.update_or_create(product=product, defaults={"words": slugify(product.name).replace("-", " ")})


@app.task(queue="supplier", retry_on=supplier.TooManyRequests, backoff=30)
async def sync_stock(sku: str) -> int:
    """`manage.py limit_queues` holds its queue to the supplier's rate, however many workers there are."""
    stock = await supplier.fetch_stock(sku)
    await Product.objects.filter(sku=sku).aupdate(stock=stock)
    return stock


@app.schedule("@hourly")
@app.task
def sync_all_stock(tick: Tick[None]) -> None:
    for sku in Product.objects.values_list("sku", flat=True):
        sync_stock.options(idempotency_key=f"stock {sku} {tick.scheduled_at:%F %T}").submit(sku)
