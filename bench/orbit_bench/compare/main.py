"""The `orbit-bench` command."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import click

from orbit_bench.compare.cases import CASES
from orbit_bench.compare.catalogue import SYSTEMS
from orbit_bench.compare.install import programs_for, python_for
from orbit_bench.compare.report import HEADER, Comparison
from orbit_bench.compare.run import Run, measure

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
PEERS = click.Choice([name for name in SYSTEMS if name != "orbit"])


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("-c", "--case", "cases", multiple=True, type=click.Choice(list(CASES)), help="By default, all.")
@click.option("-p", "--peer", "peers", multiple=True, type=PEERS, help="In place of each case's own.")
@click.option("-n", "size", type=click.IntRange(1), help="Tasks or workflows in a run, in place of the usual number.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="Runs of each system in each case.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting where it exists.")
@click.option("--timeout", type=click.FloatRange(1), default=120, help="Seconds after which a run fails.")
@click.option("--json", "as_json", is_flag=True, help="Print every measurement, one JSON line for each case.")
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
    cases: tuple[str, ...],
    peers: tuple[str, ...],
    size: int | None,
    rounds: int,
    assignments: tuple[str, ...],
    timeout: float,
    as_json: bool,
    drivers: Path,
    home: Path,
) -> None:
    """Measure Orbit and a peer in turn, and print a Markdown table of medians, ratios and targets. Linux only."""
    systems = {case: dict.fromkeys(["orbit", *(peers or [CASES[case].peer])]) for case in cases or CASES}
    names = list(dict.fromkeys(name for each in systems.values() for name in each))
    overrides = _overrides(assignments, names)
    _check_machine(names, drivers)
    home.mkdir(parents=True, exist_ok=True)
    try:
        click.echo("Installing what is missing", err=True)
        paths = {name: (python_for(SYSTEMS[name], home), programs_for(SYSTEMS[name], home)) for name in names}
        if not as_json:
            click.echo(HEADER)
        for case_name, compared in systems.items():
            case = CASES[case_name]
            runs = [
                Run(
                    name,
                    case.workload,
                    size or case.size or usual_size,
                    SYSTEMS[name].settings_for(case.workload, {**case.settings, **overrides}),
                    timeout,
                    *map(str, (home, drivers, *paths[name])),
                )
                for name in compared
                if (usual_size := SYSTEMS[name].size(case.workload))
            ]
            if len(runs) == 1:
                click.echo(f"{case_name}: none of these peers has the feature", err=True)
                continue
            comparison = _compare(case_name, runs, rounds)
            click.echo(json.dumps(comparison.summary()) if as_json else "\n".join(comparison.rows()))
    except subprocess.CalledProcessError as error:
        raise click.ClickException(str(error)) from None


def _compare(case: str, runs: list[Run], rounds: int) -> Comparison:
    comparison = Comparison(case, {run.system: [] for run in runs})
    for number in range(1, rounds + 1):
        for run in runs:
            measured = measure(run)
            comparison.runs[run.system].append({**measured, "settings": run.settings})
            took = f"{run.size:,} in {measured['seconds']} s"
            click.echo(f"{case}, round {number} of {rounds}: {run.system}, {took}", err=True)
    return comparison


def _overrides(assignments: tuple[str, ...], names: list[str]) -> dict[str, str]:
    known = {key: type(value) for name in names for key, value in SYSTEMS[name].defaults.items()}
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
