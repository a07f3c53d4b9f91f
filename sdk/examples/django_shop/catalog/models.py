from django.db import models


class Product(models.Model):
    sku = models.CharField(max_length=40, unique=True)
    name = models.CharField(max_length=200)
    cents = models.PositiveIntegerField()
    stock = models.PositiveIntegerField(default=0)

    def save(self, **options):
        from catalog.tasks import reindex

        super().save(**options)
        # A burst of edits is indexed once, 5 s after the last and at most a minute after the first.
        reindex.options(debounce_key=f"reindex {self.pk}", delay=5, debounce_max_wait=60).submit_on_commit(self.pk)


class SearchEntry(models.Model):
    product = models.OneToOneField(Product, models.CASCADE)
    words = models.TextField()
