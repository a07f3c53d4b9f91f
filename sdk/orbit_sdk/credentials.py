"""Where the nodes are, and the token to show them."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from orbit_sdk.errors import CredentialsError

DEFAULT_FILE = ".orbit/credentials.json"

# OpenSSL's X509_V_ERR codes, for which Python has no names.
_UNKNOWN_AUTHORITY = (2, 7, 18, 19, 20, 21)
_WRONG_TIME = (9, 10)
_WRONG_NAME = (62, 64)


@dataclass(frozen=True)
class Credentials:
    """`urls` are http:// or https:// addresses with no trailing slash."""

    urls: tuple[str, ...]
    token: str = field(repr=False)
    queue_id: str = "default"

    def ssl_context(self) -> ssl.SSLContext:
        """Trusts the PEM file in ORBIT_CA_FILE, or else the system's authorities."""
        ca_file = os.environ.get("ORBIT_CA_FILE") or None
        try:
            return context_trusting(ca_file)
        except OSError as error:
            raise CredentialsError(f"ORBIT_CA_FILE must name a PEM file of certificates: {ca_file}: {error}") from None


def context_trusting(ca_file: str | Path | None) -> ssl.SSLContext:
    """Verifies a node's chain, dates and name alike on every Python. Without a file, the system's authorities count."""
    context = ssl.create_default_context(cafile=ca_file)
    # Since Python 3.13 the default also demands extensions that `openssl req -x509` leaves out, such as key usage.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def certificate_fix(error: ssl.SSLCertVerificationError) -> str:
    if error.verify_code in _WRONG_NAME:
        return "Use a host in the URL that the certificate names, or add this one to its subjectAltName"
    if error.verify_code in _WRONG_TIME:
        return "Renew the certificate or its authority's, or correct this machine's clock"
    if error.verify_code not in _UNKNOWN_AUTHORITY:
        return "Issue the certificate or its authority's again, without that fault"
    if ca_file := os.environ.get("ORBIT_CA_FILE"):
        return f"ORBIT_CA_FILE is {ca_file}, which lacks the authority that signed the certificate: add it"
    return "Set ORBIT_CA_FILE to the PEM file of the authority that signed the node's certificate"


class _File(msgspec.Struct):
    url: str = ""
    token: str = ""
    queue_id: str = ""


def load_credentials(
    url: str | None = None,
    token: str | None = None,
    queue_id: str | None = None,
    credentials_file: str | os.PathLike[str] | None = None,
) -> Credentials:
    """Take each value from its argument, else ORBIT_URL, ORBIT_TOKEN or ORBIT_QUEUE_ID, else the credentials file.

    The environment does not override a file that is passed as an argument. Raises `CredentialsError`.
    """
    environment = {} if credentials_file else dict(os.environ)
    url = url or environment.get("ORBIT_URL")
    token = token or environment.get("ORBIT_TOKEN")
    queue_id = queue_id or environment.get("ORBIT_QUEUE_ID")
    path = Path(credentials_file or environment.get("ORBIT_CREDENTIALS_FILE") or DEFAULT_FILE)

    stored = _read(path) if credentials_file or not (url and token) or os.path.isfile(path) else _File()
    url, token = url or stored.url, (token or stored.token).strip()
    if not url or not token:
        missing = "token" if url else "url"
        raise CredentialsError(f'{path} has no "{missing}". Add it, or set ORBIT_{missing.upper()}.')
    if not re.fullmatch(r"[!-~]+", token):
        raise CredentialsError("The token has a space or a character outside ASCII. Copy it again.")
    urls = tuple(_checked_url(part.strip()) for part in url.split(","))
    return Credentials(urls, token, queue_id or stored.queue_id or "default")


def _read(path: Path) -> _File:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_File)
    except FileNotFoundError:
        raise CredentialsError(
            f"No credentials at {path}. Run `orbit dev` in this directory, or set ORBIT_CREDENTIALS_FILE, "
            "or ORBIT_URL and ORBIT_TOKEN."
        ) from None
    except OSError as error:
        raise CredentialsError(f"Cannot read the credentials at {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CredentialsError(f'{path} must be JSON with "url", "token" and "queue_id": {error}.') from None


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]+", url) or re.search("[@?#]", url):
        # The value is left out: it may hold a password, or be a token in the wrong variable.
        raise CredentialsError("The url (ORBIT_URL) must look like https://HOST:PORT, with commas between several.")
    return url.rstrip("/")
