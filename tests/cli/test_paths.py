"""Any folder can hold a database, and no command replaces a credential."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from click.testing import CliRunner

from orbit.cli.server import admin
from orbit.cli.server.databases import run_job
from tests.support import Node, run

AWKWARD = "My Project 100%25 ?a=b #1 café"


def orbit_admin(*arguments):
    return CliRunner().invoke(admin.main, list(map(str, arguments)), catch_exceptions=False)


def count(database, table):
    return run_job(database, lambda connection: connection.query(f"SELECT COUNT(*) FROM {table}"))[0][0]


@pytest.fixture
def database(tmp_path):
    url = f"sqlite:///{tmp_path}/orbit.db"
    orbit_admin("migrate", "--database", url)
    return url


def bootstrap(database, output):
    return ["bootstrap", "--database", database, "--namespace", "shop", "--output", output]


@pytest.mark.parametrize("data", [".orbit", "file:data"])
def test_dev_starts_again_in_any_folder(launch, tmp_path, data):
    node = Node.dev(tmp_path / AWKWARD, None, "--data", data)
    node.credentials_file = node.folder / data / "credentials.json"
    launch.start(node)
    token, task = node.token, node.api.post("/v1/tasks", {"handler": "job"})

    node.stop()
    node.start()

    assert (node.token, node.api.get(f"/v1/tasks/{task['id']}")) == (token, task)
    assert (node.folder / data / "orbit.db").exists()
    assert [each.name for each in tmp_path.iterdir()] == [AWKWARD]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (quote(AWKWARD), AWKWARD),
        ("a b?c#é 5%.db", "a b?c#é 5%.db"),
        ("a+b.db", "a+b.db"),
        ("file%3Aa.db", "file:a.db"),
    ],
)
@pytest.mark.parametrize("absolute", [False, True])
def test_a_sqlite_url_is_percent_decoded_once(tmp_path, monkeypatch, absolute, written, name):
    monkeypatch.chdir(tmp_path)
    folder = f"{quote(str(tmp_path))}/" if absolute else ""

    assert orbit_admin("migrate", "--database", f"sqlite:///{folder}{written}").exit_code == 0
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize(
    ("path", "cause"),
    [("no/orbit.db", "cannot open {cwd}/no/orbit.db"), (":memory:", "give the path of a file"), ("a%00", "not valid")],
)
def test_a_sqlite_url_that_cannot_keep_data_is_refused(tmp_path, monkeypatch, path, cause):
    monkeypatch.chdir(tmp_path)

    result = orbit_admin("migrate", "--database", f"sqlite:///{path}")

    assert (result.exit_code, os.listdir(tmp_path)) == (1, [])
    assert cause.format(cwd=os.getcwd()) in result.output


def test_bootstrap_refuses_an_existing_file_or_link_before_it_makes_anything(database, tmp_path):
    file, link = tmp_path / "shop.json", tmp_path / "link.json"
    file.write_text("a secret")
    link.symlink_to(tmp_path / "unmounted.json")

    for output in (file, link):
        result = orbit_admin(*bootstrap(database, output))
        assert (result.exit_code, "already exists" in result.output) == (1, True)

    assert (file.read_text(), link.is_symlink(), link.exists()) == ("a secret", True, False)
    assert (count(database, "orbit_tokens"), count(database, "orbit_namespaces")) == (0, 0)


def test_of_bootstraps_that_race_for_a_file_one_makes_a_token(database, tmp_path):
    file = tmp_path / "shop.json"

    with ThreadPoolExecutor(3) as pool:
        statuses = pool.map(lambda _: run("orbit-admin", *bootstrap(database, file)).returncode, range(3))

    assert (sorted(statuses), count(database, "orbit_tokens")) == ([0, 1, 1], 1)
    assert (json.loads(file.read_text())["token"][:4], file.stat().st_mode & 0o777) == ("orb_", 0o600)


def test_a_bootstrap_that_fails_can_be_run_again(tmp_path):
    database, file = f"sqlite:///{tmp_path}/orbit.db", tmp_path / "shop.json"
    assert "orbit-admin migrate" in orbit_admin(*bootstrap(database, file)).output

    orbit_admin("migrate", "--database", database)

    assert orbit_admin(*bootstrap(database, file)).exit_code == 0


@pytest.mark.parametrize("owner", ["another database", "this database", "another program"])
def test_dev_refuses_to_replace_a_credential_that_it_did_not_write(database, tmp_path, owner):
    data = tmp_path / "data" if owner == "another database" else tmp_path
    data.mkdir(exist_ok=True)
    file = data / "credentials.json"
    if owner == "another program":
        file.write_text('{"client_secret": "kept"}')
    else:
        orbit_admin(*bootstrap(database, file))
    content = file.read_text()

    finished = run("orbit", "dev", "--port", 0, "--data", data, timeout=20)

    assert (finished.returncode, "move it away" in finished.stderr, file.read_text()) == (1, True, content)


def test_dev_replaces_its_own_token_once_that_is_revoked_or_its_database_is_gone(launch):
    node = launch.dev()
    tokens = {node.token}

    node.api.post(f"/v1/tokens/{node.api.get('/v1/tokens')['items'][0]['id']}/revoke")
    for removed in ("dev-tokens.sha256", "orbit.db*"):
        node.stop()
        for file in node.folder.glob(removed):
            file.unlink()
        node.start()
        tokens.add(node.token)
        assert node.api.get("/v1/namespace")["name"] == "default"

    assert len(tokens) == 3
