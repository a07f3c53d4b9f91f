"""Flags of `orbit serve` that cannot work are refused, or logged, with their true fault."""

import subprocess

import pytest
from click.testing import CliRunner

from orbit.cli.server import serve
from tests.support import run


@pytest.mark.parametrize(
    ("advertise", "message"),
    [
        ("http://127.0.0.1:8420", "give an https:// URL"),
        ("https://127.0.0.1:8420,https://127.0.0.1:8430", "give one URL"),
        ("https://127.0.0.1:99999", "give one URL"),
        ("https://127.0.0.1:0", "give one URL"),
        ("https://[::1:8420", "give one URL"),
        ("127.0.0.1:8420", "give one URL"),
        ("https://127.0.0.1:8420/orbit", "no path"),
        ("https://0.0.0.0:8420", "name or address"),
        ("https://[::]:8420", "name or address"),
    ],
)
def test_an_address_that_other_nodes_cannot_use_is_refused(tls, tmp_path, monkeypatch, advertise, message):
    monkeypatch.setattr(serve, "configure_logging", lambda *_: None)
    flags = ["--database", f"sqlite:///{tmp_path}/orbit.db", "--tls-cert", tls.cert_file, "--tls-key", tls.key_file]

    result = CliRunner().invoke(serve.serve, [*map(str, flags), "--advertise", advertise])

    assert result.exit_code == 2
    assert message in result.output


def test_a_key_with_a_passphrase_is_refused_without_a_prompt(tls, tmp_path):
    key = tmp_path / "locked.key"
    subprocess.run(
        ["openssl", "pkey", "-in", tls.key_file, "-aes256", "-passout", "pass:word", "-out", key], check=True
    )

    refused = run("orbit", "serve", "--database", f"sqlite:///{key}.db", "--tls-cert", tls.cert_file, "--tls-key", key)

    assert refused.returncode == 1
    assert refused.stderr.startswith("Error: ")
    assert "no passphrase" in refused.stderr


def test_a_host_that_cannot_be_listened_on_is_not_blamed_on_the_port(tmp_path):
    database = f"sqlite:///{tmp_path}/orbit.db"
    run("orbit-admin", "migrate", "--database", database)

    # A link-local address with no interface can be bound on no machine.
    refused = run("orbit", "serve", "--database", database, "--behind-proxy", "--listen", "[fe80::1]:8420")

    assert refused.returncode == 1
    assert "give an address of this machine" in refused.stderr


def test_a_node_says_so_when_the_owner_advertises_tls_that_it_lacks(launch, mysql_url):
    owner = launch.serve(mysql_url)
    assert owner.stop() == 0
    owner.command += ["--advertise", f"https://127.0.0.1:{owner.port}/"]
    owner.start()
    other = launch.serve(mysql_url, beside=owner)

    assert other.api.request("GET", "/v1/tasks").status == 503
    assert "the TLS handshake failed" in other.log
