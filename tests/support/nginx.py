"""A real nginx, from conda-forge."""

import getpass
import os
import re
import socket
from functools import partial
from pathlib import Path

from orbit_bench.rig.process import LOOPBACK, Process, free_port
from orbit_bench.rig.programs import install_from_conda_forge, provide

SPEC = "nginx >=1.26"
GUIDE = Path(__file__).parents[2] / "docs/how-to/production.md"
TEMPORARY = "".join(f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi"))


class Nginx(Process):
    """`http` is the content of that block. It listens on the port that stands in for `ADDRESS`."""

    def __init__(self, folder, http):
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "orbit", "nginx")
        program = provide(cache, SPEC, partial(install_from_conda_forge, SPEC)) / "sbin/nginx"
        super().__init__("nginx", [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder)
        self.port = free_port()
        http = http.replace("ADDRESS", f"{LOOPBACK}:{self.port}")
        process = f"daemon off; master_process off; pid nginx.pid; user {getpass.getuser()}; events {{}}"
        (folder / "nginx.conf").write_text(f"{process} http {{ access_log off; {TEMPORARY}\n{http} }}")

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0


def start_as_in_the_guide(launch, nodes, tls):
    """Changes only the addresses and the certificate's files. Gives the URL for clients."""
    [http] = re.findall(r"```nginx\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    local = {
        "orbit-1.internal:8420": f"{LOOPBACK}:{nodes[0].port}",
        "orbit-2.internal:8420": f"{LOOPBACK}:{nodes[-1].port}",
        "listen 443": "listen ADDRESS",
        "/etc/orbit/proxy.pem": tls.cert_file,
        "/etc/orbit/proxy.key": tls.key_file,
    }
    for example, actual in local.items():
        assert example in http
        http = http.replace(example, str(actual))
    return f"https://{LOOPBACK}:{launch.start(Nginx(launch.folder('nginx'), http)).port}/orbit"
