from unittest import mock

from django.core.management import call_command
from project.testing import TestCase

from catalog import supplier, tasks
from catalog.models import Product, SearchEntry


class CatalogTests(TestCase):
    def test_a_burst_of_edits_is_indexed_once(self):
        product = Product(sku="tea", cents=450)
        for product.name in ("Tea", "Green tea", "Green Tea, loose"):
            with self.committing():
                product.save()
            self.orbit.advance(seconds=2)
        self.assertFalse(SearchEntry.objects.exists())

        self.orbit.advance(seconds=5)

        self.assertEqual(SearchEntry.objects.get().words, "green tea loose")
        self.assertEqual(self.orbit.submitted(tasks.reindex), [product.pk])

    def test_stock_is_synced_at_the_suppliers_rate(self):
        Product.objects.bulk_create(Product(sku=f"tea-{number}", name="Tea", cents=450) for number in range(8))
        call_command("limit_queues")
        self.orbit.client.create_schedule("stock", tasks.sync_all_stock, cron="@hourly")

        self.orbit.advance(hours=1, seconds=1)
        self.assertIn(Product.objects.filter(stock=50).count(), range(1, 5))

        self.orbit.advance(seconds=5)
        self.assertEqual(Product.objects.filter(stock=50).count(), 8)

    def test_a_sync_that_the_supplier_turns_away_is_tried_again(self):
        with mock.patch.object(supplier, "fetch_stock", side_effect=[supplier.TooManyRequests, 7]):
            self.assertEqual(tasks.sync_stock.submit("tea").result(), 7)
