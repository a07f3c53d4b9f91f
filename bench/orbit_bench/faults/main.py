"""`orbit-faults`."""

import shutil
import signal
import tempfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import click

from orbit_sdk.durations import parse_ms

QUICK_LEASE_SECONDS = 6


def _seconds(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    try:
        if text is not None and parse_ms(text) < 1000:
            raise ValueError("give at least 1s")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return None if text is None else parse_ms(text) / 1000


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", metavar="SCENARIO...", nargs=-1)
@click.option("--list", "listing", is_flag=True, help="Show the scenarios.")
@click.option("--quick", is_flag=True, help="Short leases and small counts, with no limits on speed.")
@click.option("--tls", is_flag=True, help="Run the nodes with TLS.")
@click.option("--duration", callback=_seconds, help="How long the soak lasts.  [default: 20m]")
@click.option("--keep", is_flag=True, help="Keep the logs and data of scenarios that pass, too.")
def main(names: tuple[str, ...], listing: bool, quick: bool, tls: bool, duration: float | None, keep: bool) -> None:
    """Breaks a private cluster on loopback while it works, and checks Orbit's promises. `all` is all but the soak."""
    if not (all(map(find_spec, ("psutil", "rattler", "trustme")))):
        raise click.ClickException("this needs Orbit's `bench` extra: pip install '.[bench]'")
    # Imported only now, since they need that extra.
    from orbit_bench.faults.cluster import DEFAULT_LEASE_SECONDS, Cluster
    from orbit_bench.faults.run import QUICK, Settings, run_scenario
    from orbit_bench.faults.scenarios import SCENARIOS

    if listing:
        click.echo("\n".join(f"{name:22} {scenario.__doc__}" for name, scenario in SCENARIOS.items()))
        return
    if not names or {*names} - {"all", *SCENARIOS}:
        raise click.UsageError(f"name `all` or some of: {', '.join(SCENARIOS)}")
    chosen = [name for name in SCENARIOS if name in names or ("all" in names and name != "soak")]
    settings = QUICK if quick else Settings()
    settings = replace(settings, soak_seconds=duration or settings.soak_seconds)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the cluster's processes are ended too.
    failed = 0
    for name in chosen:
        folder = Path(tempfile.mkdtemp(prefix=f"orbit-{name}-"))
        with Cluster(folder, QUICK_LEASE_SECONDS if quick else DEFAULT_LEASE_SECONDS, tls) as cluster:
            cluster.start_all()
            run = run_scenario(SCENARIOS[name], cluster, settings)
        failed += bool(run.failures)
        click.echo(f"{name}: {'FAILED' if run.failures else 'passed'}")
        for figure, value in run.figures.items():
            click.echo(f"  {figure:52} {round(value, 2):>10,}")
        for failure in run.failures:
            click.echo(f"  failure: {failure}")
        if run.failures or keep:
            click.echo(f"  logs and data: {folder}")
        else:
            shutil.rmtree(folder)
    if failed:
        raise click.ClickException(f"{failed} of {len(chosen)} scenarios failed")
