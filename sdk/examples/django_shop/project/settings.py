import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

SECRET_KEY = "only an example"
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "project.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"

INSTALLED_APPS = ["orbit_sdk.django", "catalog", "orders"]
TASKS = {"default": {"BACKEND": "orbit_sdk.django.Backend"}}
ORBIT = {"TIMEOUT": 5}  # The URL and the token come from the environment, or from the file that `orbit dev` writes.

if url := os.environ.get("DATABASE_URL"):
    import pymysql

    pymysql.install_as_MySQLdb()
    parts = urlsplit(url)
    database = {
        "ENGINE": "django.db.backends.mysql",
        "NAME": parts.path[1:],
        "HOST": parts.hostname,
        "PORT": parts.port,
        "USER": parts.username,
        "PASSWORD": unquote(parts.password or ""),
    }
else:
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(__file__).parents[1] / "shop.db"}
DATABASES = {"default": {**database, "CONN_MAX_AGE": 600}}
