"""As a program, it submits COUNT tasks, and prints when it began on the clock that all processes share."""

import sys
import time

import django
from django.db import transaction

from orbit_bench.scale.django_project.tasks import echo

if __name__ == "__main__":
    django.setup()
    began = time.monotonic()
    for number in range(int(sys.argv[1])):
        with transaction.atomic():
            echo.submit_on_commit(number)
    print(began)
