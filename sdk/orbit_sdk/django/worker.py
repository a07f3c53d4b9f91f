"""`orbit_sdk.django.worker:app` is the project that DJANGO_SETTINGS_MODULE names, for any command that takes an app."""

import django
from django.apps import apps

from orbit_sdk.django.discovery import discover

if not apps.ready:
    django.setup()

app = discover()
