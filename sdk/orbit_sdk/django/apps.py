"""What `INSTALLED_APPS` loads."""

from django.apps import AppConfig
from django.core.signals import setting_changed

from orbit_sdk import configure
from orbit_sdk.django.settings import client_options, outbox_databases


class OrbitConfig(AppConfig):
    name = "orbit_sdk.django"
    label = "orbit_sdk"
    verbose_name = "Orbit"

    def ready(self) -> None:
        outbox_databases()  # So that a wrong setting fails at the start.
        if options := client_options():  # Otherwise the project may have called `configure` itself.
            configure(**options)
        setting_changed.connect(_configure_again)


def _configure_again(setting: str, **_: object) -> None:
    if setting == "ORBIT":
        configure(**client_options())
