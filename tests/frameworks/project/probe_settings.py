"""The example shop's settings, with an app that tries what the shop does not."""

import json
import os

from project.settings import *  # noqa: F403
from project.settings import DATABASES, INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "probe"]
DATABASES |= {alias: {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"} for alias in ("second", "third")}
ORBIT = json.loads(os.environ.get("PROBE_ORBIT", "{}"))
TASKS = {
    "default": {"BACKEND": "orbit_sdk.django.Backend", "QUEUES": ["default", "reports"]},
    "retrying": {"BACKEND": "orbit_sdk.django.Backend", "OPTIONS": {"safety": "IDEMPOTENT", "max_attempts": 2}},
}
