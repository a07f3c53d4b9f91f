"""The `orbit-bench` command."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import click

from orbit_bench.compare.catalogue import ORBITS, SYSTEMS, USUAL_PEERS, WORKLOADS
from orbit_bench.compare.install import programs_for, python_for
from orbit_bench.compare.report import Comparison
from orbit_bench.compare.run import Run, measure

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("systems", nargs=-1, type=click.Choice([*SYSTEMS, "all"]), metavar="[SYSTEM]...")
@click.option("-w", "--workload", "workloads", multiple=True, type=click.Choice(WORKLOADS), default=WORKLOADS)
@click.option("-n", "size", type=click.IntRange(1), help="Tasks or workflows in a run, in place of each system's own.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="Runs of each system on each workload.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting where it exists.")
@click.option("--timeout", type=click.FloatRange(1), default=120, help="Seconds after which a run fails.")
@click.option("--json", "as_json", is_flag=True, help="Print every measurement, one JSON line for each workload.")
@click.option("--drivers", type=FOLDER, default="bench/peers", help="The drivers' folder in Orbit's repository.")
@click.option(
    "--home",
    type=FOLDER,
    envvar="PEERS_HOME",
    show_envvar=True,
    default=lambda: Path(tempfile.gettempdir(), "peers"),
    show_default="peers, in the temporary folder",
    help="Holds installs and data. It must be on a real disk.",
)
def main(
    systems: tuple[str, ...],
    workloads: tuple[str, ...],
    size: int | None,
    rounds: int,
    assignments: tuple[str, ...],
    timeout: float,
    as_json: bool,
    drivers: Path,
    home: Path,
) -> None:
    """Measure Orbit and its peers in turn, and compare their medians. Linux only.

    SYSTEM is orbit (IDEMPOTENT tasks), orbit-reconcile-only, restate, pgqueuer, pgqueuer-results or dramatiq, which
    together are the default; celery, dbos, procrastinate or temporal; or all.
    """
    names = list(SYSTEMS if "all" in systems else dict.fromkeys(systems or ORBITS + USUAL_PEERS))
    overrides = _overrides(assignments, names)
    _check_machine(names, drivers)
    home.mkdir(parents=True, exist_ok=True)
    try:
        click.echo("Installing what is missing", err=True)
        paths = {name: (python_for(SYSTEMS[name], home), programs_for(SYSTEMS[name], home)) for name in names}
        for workload in workloads:
            runs = [
                Run(
                    name,
                    workload,
                    size or usual_size,
                    SYSTEMS[name].settings_for(workload, overrides),
                    timeout,
                    *map(str, (home, drivers, *paths[name])),
                )
                for name in names
                if (usual_size := SYSTEMS[name].size(workload))
            ]
            if not runs:
                click.echo(f"{workload}: none of these systems has the feature", err=True)
                continue
            comparison = _compare(workload, runs, rounds)
            click.echo(json.dumps(comparison.summary()) if as_json else comparison.text())
    except subprocess.CalledProcessError as error:
        raise click.ClickException(str(error)) from None


def _compare(workload: str, runs: list[Run], rounds: int) -> Comparison:
    comparison = Comparison(workload, {run.system: [] for run in runs})
    for number in range(1, rounds + 1):
        for run in runs:
            comparison.runs[run.system].append({**measure(run), "settings": run.settings})
            value = comparison.values(run.system)[-1]
            click.echo(f"{workload}, round {number} of {rounds}: {run.system} {value:,}", err=True)
    return comparison


def _overrides(assignments: tuple[str, ...], names: list[str]) -> dict[str, str]:
    known = {key: type(value) for name in names for key, value in SYSTEMS[name].settings.items()}
    overrides = {key: value for key, _, value in (assignment.partition("=") for assignment in assignments)}
    for key, value in overrides.items():
        if key not in known:
            raise click.BadParameter(f"{key!r} is not one of {', '.join(known)}", param_hint="--set")
        try:
            known[key](value)
        except ValueError:
            raise click.BadParameter(f"{key} takes a number, not {value!r}", param_hint="--set") from None
    return overrides


def _check_machine(names: list[str], drivers: Path) -> None:
    if not (drivers / "harness.py").is_file():
        raise click.UsageError(f"No drivers in {drivers}. Run this in a clone of Orbit, or pass --drivers.")
    needed = {"unshare": "util-linux", "ip": "iproute2"} | ({"npm": "Node.js"} if "restate" in names else {})
    for program, package in needed.items():
        if not shutil.which(program):
            raise click.ClickException(f"`{program}` is not on PATH. Install {package}.")
