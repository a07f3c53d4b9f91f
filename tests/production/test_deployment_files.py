"""The commands, probes and stop times in docs/deploy, run as processes on loopback.

No container engine, cluster or systemd takes part: each test does what one of them would do with the file.
"""

import configparser
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from decimal import Decimal
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

import pytest
import yaml

from orbit_bench.rig.process import environment, script
from orbit_sdk import Client
from orbit_sdk.durations import parse_ms
from tests.production import shop
from tests.support import Api, Process, eventually, free_port, query

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "docs/deploy"
GUIDE = (ROOT / "docs/how-to/production.md").read_text()
NODE_STOP_SECONDS = 10


class Machine:
    """Runs what a file says, with this machine's addresses and paths in place of the file's."""

    def __init__(self, launch):
        self.launch, self.folder, self.port = launch, launch.folder("machine"), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.places = {"/opt/orbit/bin/": ""}
        self.env = {"PATH": f"{script('orbit').parent}{os.pathsep}{os.environ['PATH']}"}
        shutil.copy(shop.__file__, self.folder)

    def local(self, text):
        for place, here in self.places.items():
            text = text.replace(place, str(here))
        return re.sub(r"[\w.%-]+:8420", self.address, text)

    def shell(self, lines, env):
        command = ["bash", "-euc", self.local(lines)]
        done = subprocess.run(command, cwd=self.folder, env=environment(self.env | env), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, name, command, env):
        env = self.env | {variable: self.local(value) for variable, value in env.items()}
        return self.launch.start(Process(name, [self.local(word) for word in command], self.folder, env))

    def serves_and_stops(self, node, node_seconds, worker, worker_seconds, client):
        """SIGTERM lets a running charge finish, and each process exits well within the time that its file gives it."""
        grace_ms = parse_ms(worker.command[worker.command.index("--grace") + 1])
        assert (worker_seconds > grace_ms / 1000, node_seconds >= NODE_STOP_SECONDS) == (True, True)
        assert client.start(shop.payment, shop.Order("ada", Decimal(5))).result(30) == 5
        started = self.folder / "started"
        charge = client.submit(shop.charge_slowly, str(started))
        eventually(started.exists)
        assert worker.stop(worker_seconds) == 0
        assert charge.result(30) == "charged"
        assert node.stop(node_seconds) == 0


@pytest.fixture
def machine(launch):
    return Machine(launch)


def guide_block(marker):
    [block] = [block for block in re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL) if marker in block]
    return block


def answers(api, path):
    try:
        return api.request("GET", path).status == 200
    except OSError:
        return False


def test_the_dockerfile_copies_all_that_the_package_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    lines = re.findall(r"^COPY (?!--from)(.*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    needed = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert set(" ".join(lines).split()) == {*needed, project["project"]["readme"], "pyproject.toml", "constraints.txt"}


def test_the_compose_file(machine, mysql_url, request):
    server = urlsplit(mysql_url)
    name = server.path[1:]
    users = {user: f"{user}_{name[-8:]}" for user in ("orbit_node", "orbit_admin")}  # Other tests share the server.
    database = {"mysql:3306/orbit": f"{server.hostname}:{server.port}/{name}", "orbit.*": f"{name}.*"}
    machine.places |= users | database | {"/tmp/": f"{machine.folder}/tmp-"}
    compose = yaml.safe_load(re.sub(r"\$\{\w+:\?\}", "secret", (DEPLOY / "compose.yaml").read_text()))
    admin, node, worker = (compose["services"][service] for service in ("admin", "node", "worker"))
    request.addfinalizer(lambda: query(mysql_url, f"DROP USER IF EXISTS {', '.join(users.values())}"))
    for statement in compose["configs"]["users"]["content"].splitlines()[1:]:  # The database is there already.
        query(mysql_url, machine.local(statement))

    prepare, _, connect = guide_block("docker compose").partition("docker compose up --wait node\n")
    prepare = prepare[prepare.index("docker compose run") :]
    admin_env = {variable: machine.local(value) for variable, value in admin["environment"].items()}
    machine.shell(re.sub("docker compose run .*?admin ", "", prepare), admin_env)
    running = machine.start("node", node["command"], node["environment"])
    kind, _, *probe = map(machine.local, node["healthcheck"]["test"])
    assert kind == "CMD"
    running.wait_until(lambda: subprocess.run([sys.executable, *probe], capture_output=True).returncode == 0, "be well")
    machine.shell(connect.replace("docker compose up --detach worker", ""), {})
    token = (machine.folder / ".env").read_text().strip().removeprefix("ORBIT_WORKER_TOKEN=")
    assert worker["environment"]["ORBIT_TOKEN"] == "${ORBIT_WORKER_TOKEN:-}"
    working = machine.start("worker", worker["command"], worker["environment"] | {"ORBIT_TOKEN": token})

    node_seconds, worker_seconds = (parse_ms(each["stop_grace_period"]) / 1000 for each in (node, worker))
    with Client(credentials_file=machine.folder / "admin.json") as client:
        machine.serves_and_stops(running, node_seconds, working, worker_seconds, client)


def set_up(machine, database):
    """Follows the guide as far as the first token."""
    _, *commands = guide_block("orbit-admin migrate\norbit-admin bootstrap").splitlines()
    machine.shell("\n".join(commands), {"ORBIT_DATABASE_URL": database})


def test_the_kubernetes_manifest(machine, mysql_url):
    nodes, service, _, workers = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    node_pod, worker_pod = (deployment["spec"]["template"]["spec"] for deployment in (nodes, workers))
    [node], [port] = node_pod["containers"], service["spec"]["ports"]
    assert service["spec"]["selector"] == nodes["spec"]["template"]["metadata"]["labels"]
    assert node["ports"] == [{"name": port["targetPort"], "containerPort": 8420}]
    secret = {"database-url": mysql_url}

    def start(pod):
        def value(source):
            return secret[source["secretKeyRef"]["key"]] if "secretKeyRef" in source else "127.0.0.1"

        [container] = pod["containers"]
        env = {each["name"]: each.get("value") or value(each["valueFrom"]) for each in container["env"]}
        words = container["command"] + container["args"]
        return machine.start(container["name"], [re.sub(r"\$\((\w+)\)", lambda m: env[m[1]], w) for w in words], env)

    machine.places["https:"] = "http:"
    set_up(machine, mysql_url)
    running, api = start(node_pod), Api(f"http://{machine.address}")
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        running.wait_until(lambda probe=probe: answers(api, node[probe]["httpGet"]["path"]), f"pass its {probe}")
    machine.shell(guide_block("kubectl").splitlines()[0], {"ORBIT_DATABASE_URL": mysql_url})
    secret["worker-token"] = json.loads((machine.folder / "worker.json").read_text())["token"]
    assert all(f"--from-literal={key}=" in guide_block("kubectl") for key in secret)

    node_seconds = node_pod["terminationGracePeriodSeconds"] - node["lifecycle"]["preStop"]["sleep"]["seconds"]
    with Client(credentials_file=machine.folder / "admin.json") as client:
        working = start(worker_pod)
        machine.serves_and_stops(running, node_seconds, working, worker_pod["terminationGracePeriodSeconds"], client)


def test_the_systemd_units_and_the_tokens_of_the_guide(machine, mysql_url, tls, monkeypatch):
    machine.places |= {"/etc/orbit/node.pem": tls.cert_file, "/etc/orbit/ca.pem": tls.ca_file}
    monkeypatch.setenv("ORBIT_CA_FILE", str(tls.ca_file))
    shutil.copy(tls.key_file, machine.folder / "node.key")

    def start(name, env):
        unit = configparser.ConfigParser(interpolation=None)
        unit.read_string((DEPLOY / f"orbit-{name}.service").read_text().replace("\\\n", ""))
        service = unit["Service"]
        env |= dict(setting.split("=") for setting in service.get("Environment", "").split())
        command = Template(service["ExecStart"]).substitute(CREDENTIALS_DIRECTORY=machine.folder)
        return machine.start(name, shlex.split(command), env), int(service["TimeoutStopSec"])

    set_up(machine, mysql_url)
    url = f"https://{machine.address}"
    node, node_seconds = start("node", {"ORBIT_DATABASE_URL": mysql_url})
    node.wait_until(lambda: answers(Api(url, ca_file=tls.ca_file), "/readyz"), "be ready")
    producer, worker, *_ = machine.shell(guide_block("--role viewer"), {"ORBIT_CA_FILE": str(tls.ca_file)}).split()
    working, worker_seconds = start("worker", {"ORBIT_URL": url, "ORBIT_TOKEN": worker})

    with Client(url, producer) as client:
        machine.serves_and_stops(node, node_seconds, working, worker_seconds, client)
