"""Certificates as people make them, and what is said of those that cannot work."""

import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import trustme

from orbit_sdk import Client, Unreachable
from tests.support import Tls

HANDLERS = """
    from orbit_sdk import App

    app = App()

    @app.task
    def double(number: int) -> int:
        return 2 * number
"""


def test_an_authority_from_plain_openssl_serves_clients_workers_and_nodes(launch, mysql_url, tmp_path, point_at):
    """Python refuses it by default since 3.13, which `make newest` covers."""
    (tmp_path / "names").write_text("subjectAltName=IP:127.0.0.1")
    for line in (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=authority -keyout ca.key -out ca.pem",
        "req -newkey rsa:2048 -nodes -subj /CN=node -keyout node.key -out node.csr",
        "x509 -req -in node.csr -CA ca.pem -CAkey ca.key -CAcreateserial -extfile names -out node.pem",
    ):
        subprocess.run(["openssl", *line.split()], cwd=tmp_path, check=True, capture_output=True)
    tls = Tls(tmp_path / "node.pem", tmp_path / "node.key", tmp_path / "ca.pem")
    owner = launch.serve(mysql_url, "--tls-ca", tls.ca_file, tls=tls)
    other = launch.serve(mysql_url, "--tls-ca", tls.ca_file, tls=tls, beside=owner)

    launch.worker(other, HANDLERS)
    point_at(other)
    with Client() as client:
        assert client.submit("double", 21).result(30) == 42


@pytest.mark.parametrize(
    ("name", "expiry", "trusted", "fix"),
    [
        ("elsewhere.internal", None, True, "subjectAltName"),
        ("127.0.0.1", datetime(2020, 1, 1, tzinfo=UTC), True, "Renew"),
        ("127.0.0.1", None, False, "which lacks the authority"),
    ],
    ids=["another name", "expired", "another authority"],
)
def test_a_refused_certificate_is_explained_by_its_true_fault(tmp_path, monkeypatch, name, expiry, trusted, fix):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name, not_after=expiry).configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("ORBIT_CA_FILE", str(tmp_path / "ca.pem"))

    server = context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True)
    server.settimeout(30)
    with server, ThreadPoolExecutor() as pool, Client(f"https://127.0.0.1:{server.getsockname()[1]}", "any") as client:
        pool.submit(server.accept)
        with pytest.raises(Unreachable, match=fix):
            client.get_queue("default")
