"""Each peer gets a Python environment of its own, and its server's programs."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from orbit_bench.compare.catalogue import System
from orbit_bench.rig.mysql import empty_data_folder
from orbit_bench.rig.programs import install_from_conda_forge, provide

RESTATE_VERSION = "1.8.1"
CONDA_PACKAGES = {
    "postgres": ("postgresql", "18.6"),
    "redis": ("redis-server", "8.8.0"),
    "temporal": ("temporalio-cli", "1.7.0"),
}


def python_for(system: System, home: Path) -> Path:
    if system.driver == "orbit":
        return Path(sys.executable)

    def build(folder: Path) -> None:
        _run(sys.executable, "-m", "venv", folder)
        _run(folder / "bin/python", "-m", "pip", "install", "--quiet", *system.packages)

    return provide(home / f"venv-{system.driver}", " ".join(system.packages), build) / "bin/python"


def programs_for(system: System, home: Path) -> Path:
    if system.server == "orbit":
        empty_data_folder()  # A run has no network, so MySQL must be in the cache by then.
        return Path(sys.executable).parent
    if system.server == "restate":
        prefix = provide(home / "bin-restate", RESTATE_VERSION, _install_restate)
        return next(prefix.glob("node_modules/@restatedev/restate-server-*/bin"))
    package, version = CONDA_PACKAGES[system.server]
    return provide(home / f"bin-{package}", version, partial(install_from_conda_forge, f"{package}={version}")) / "bin"


def _install_restate(prefix: Path) -> None:
    package = f"@restatedev/restate-server@{RESTATE_VERSION}"
    # Its only install script is download analytics.
    _run("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", prefix, package)


def _run(*command: object) -> None:
    subprocess.run([str(part) for part in command], check=True, stdout=sys.stderr)
