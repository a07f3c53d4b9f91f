"""The environment variable DATABASE has the URL of its MySQL database."""

import os
from urllib.parse import urlsplit

import pymysql

pymysql.install_as_MySQLdb()
_url = urlsplit(os.environ["DATABASE"])

INSTALLED_APPS = ["orbit_sdk.django", __package__]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.mysql",
        "HOST": _url.hostname,
        "PORT": _url.port,
        "USER": _url.username,
        "NAME": _url.path[1:],
    }
}
