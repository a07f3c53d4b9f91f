"""The web console's files. They hold no data, so they need no token; the console itself uses the public API."""

from functools import cache
from pathlib import Path

from orbit.domain.base import Refused
from orbit.net.api.call import OpenCall
from orbit.net.api.routing import route
from orbit.net.http import Response

FOLDER = Path(__file__).parents[2] / "console"
CONTENT_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = (
    ("Content-Security-Policy", POLICY),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-cache"),
)


@route("GET", "/", None)
async def find_console(call: OpenCall) -> Response:
    """Redirects to the web console."""
    return _redirect("console")


@route("GET", "/console/", None)
async def leave_console_folder(call: OpenCall) -> Response:
    """Redirects to the web console."""
    return _redirect("../console")


@route("GET", "/console", None)
async def get_console(call: OpenCall) -> Response:
    """Gives the web console's page."""
    return _files()["index.html"]


@route("GET", "/console/{folder}/{name}", None)
async def get_console_file(call: OpenCall, folder: str, name: str) -> Response:
    """Gives one of the web console's scripts, style sheets or images."""
    if response := _files().get(f"{folder}/{name}"):
        return response
    raise Refused("NOT_FOUND", "the console has no such file: reload /console")


def _redirect(location: str) -> Response:
    """Like every address in the console, `location` is relative, since a proxy may serve the node under a prefix."""
    return Response(302, b"", "text/plain", (("Location", location),))


@cache
def _files() -> dict[str, Response]:
    """Read once, so that no request ever names a path on disk."""
    return {
        path.relative_to(FOLDER).as_posix(): Response(200, path.read_bytes(), f"{kind}; charset=utf-8", HEADERS)
        for path in FOLDER.rglob("*")
        if (kind := CONTENT_TYPES.get(path.suffix))
    }
