from catalog.models import Product
from django.db import models
from django.utils import timezone


class Order(models.Model):
    State = models.TextChoices("State", "NEW PAID DECLINED EXPIRED REFUNDED")

    email = models.EmailField()
    language = models.CharField(max_length=10, default="en")
    product = models.ForeignKey(Product, models.PROTECT)
    cents = models.PositiveIntegerField()
    state = models.CharField(max_length=10, choices=State, default=State.NEW)
    placed_at = models.DateTimeField(default=timezone.now)
