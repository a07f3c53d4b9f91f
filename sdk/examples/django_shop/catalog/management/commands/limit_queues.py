from catalog.supplier import REQUESTS_PER_SECOND
from django.core.management.base import BaseCommand

from orbit_sdk import default_client


class Command(BaseCommand):
    help = "Sets the limits of Orbit's queues. Run it in each deploy, like migrate."

    def handle(self, **options):
        default_client().update_queue("supplier", max_starts_per_second=REQUESTS_PER_SECOND)
