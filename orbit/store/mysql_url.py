"""A MySQL URL: its hosts, its login and its TLS options."""

import ssl
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from orbit.store.sql import StoreError

DEFAULT_PORT = 3306
TLS_OPTIONS = ("ssl-ca", "ssl-mode", "ssl-cert", "ssl-key")
TLS_MODES = ("VERIFY_IDENTITY", "VERIFY_CA", "REQUIRED")
TLS_FORMS = f"the options are ssl-ca=FILE|system, ssl-mode={'|'.join(TLS_MODES)}, ssl-cert=FILE and ssl-key=FILE"


class Host(NamedTuple):
    name: str
    port: int

    def __str__(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"


@dataclass(frozen=True)
class Tls:
    """The modes are those of MySQL's own client."""

    mode: str
    authority: str | None = None
    certificate: str | None = None
    key: str | None = None

    def context(self) -> ssl.SSLContext:
        """Reads the files anew each time, so that renewing them needs no restart."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # Not Python's default context, which since 3.13 refuses the authority that MySQL makes for itself.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.check_hostname = self.mode == "VERIFY_IDENTITY"
        try:
            if self.authority is None:
                context.verify_mode = ssl.CERT_NONE
            elif self.authority == "system":
                context.load_default_certs()
            else:
                context.load_verify_locations(self.authority)
        except OSError as error:
            raise StoreError(f"cannot load ssl-ca {self.authority!r}: {error}") from error
        try:
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")  # Or OpenSSL would prompt for one.
        except OSError as error:
            raise StoreError(
                f"cannot load ssl-cert {self.certificate!r} and its ssl-key, which must be PEM, match and have no"
                f" passphrase: {error}"
            ) from error
        return context


@dataclass(frozen=True)
class MySqlUrl:
    hosts: tuple[Host, ...]
    user: str
    password: bytes = field(repr=False)
    database: str
    tls: Tls | None

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raises `ValueError` for what is no such URL, and `StoreError` for a wrong option."""
        # urlsplit takes brackets only around a single host.
        parts = urlsplit(url.replace("[", "%5B").replace("]", "%5D"))
        if parts.scheme != "mysql" or not parts.path[1:]:
            raise ValueError("not a MySQL URL")
        option_names = [name for name, _ in parse_qsl(parts.query, keep_blank_values=True)]
        if any("@" in part for part in (parts.path, parts.fragment, *option_names)):
            # A `/` in the password ended the hosts early, so part of the login would be dialled and shown.
            raise ValueError("the password is not percent-encoded")
        hosts = dict.fromkeys(map(_host, unquote(parts.netloc.rpartition("@")[2]).split(",")))
        login = unquote(parts.username or ""), unquote_to_bytes(parts.password or "")
        return cls(tuple(hosts), *login, unquote(parts.path[1:]), _tls(parts.query))


def _host(written: str) -> Host:
    parts = urlsplit(f"//{written}")
    if not parts.hostname or parts.port == 0:
        raise ValueError("not a host")
    parts.hostname.encode("idna")  # Raises for a name that cannot be looked up.
    return Host(parts.hostname, parts.port or DEFAULT_PORT)


def _tls(query: str) -> Tls | None:
    options: dict[str, str] = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        if name not in TLS_OPTIONS:
            raise StoreError(f"the database URL has unknown option {name!r}: {TLS_FORMS}")
        if not value or name in options:
            raise StoreError(f"the database URL's {name} is {'repeated' if value else 'empty'}: {TLS_FORMS}")
        options[name] = value
    if not options:
        return None
    mode = options.get("ssl-mode", "VERIFY_IDENTITY").upper()
    tls = Tls(mode, options.get("ssl-ca"), options.get("ssl-cert"), options.get("ssl-key"))
    if mode not in TLS_MODES:
        raise StoreError(f"the database URL has unknown ssl-mode {mode!r}: {TLS_FORMS}")
    if mode == "REQUIRED" and tls.authority:
        raise StoreError("the database URL's ssl-mode=REQUIRED would ignore its ssl-ca: use ssl-mode=VERIFY_CA")
    if mode != "REQUIRED" and not tls.authority:
        raise StoreError("the database URL does not say who signs MySQL's certificate: add ssl-ca=FILE|system")
    if mode == "VERIFY_CA" and tls.authority == "system":
        raise StoreError("ssl-mode=VERIFY_CA with ssl-ca=system would accept anyone's certificate: give ssl-ca=FILE")
    if tls.key and not tls.certificate:
        raise StoreError("the database URL has ssl-key without its certificate: add ssl-cert=FILE")
    return tls
