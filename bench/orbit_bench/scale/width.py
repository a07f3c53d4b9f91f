"""`orbit-width`: every interface that users call, at a usual size and at ten times that."""

import click

from orbit_bench.rig.deployment import Deployment
from orbit_bench.scale.cases import CASES


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)), metavar="[CASE]...")
@click.option("--smallest", is_flag=True, help="Run each case at its first size only.")
@click.option("--size", type=click.IntRange(1), help="Run each case at this size only.")
def main(cases: tuple[str, ...], smallest: bool, size: int | None) -> None:
    """Time each interface on a private MySQL, and print a Markdown table. By default, every case."""
    click.echo("| Path | Unit | Size: figure |\n|---|---|---|")
    with Deployment() as shared:
        for name in cases or CASES:
            title, unit, sizes, measure = CASES[name]
            figures = []
            for each in [size] if size else sizes[:1] if smallest else sizes:
                with Deployment(mysql_of=shared) as deployment:
                    figures.append((each, measure(deployment, each)))
            cells = "; ".join(f"{each:,}: **{figure:,.{0 if figure >= 100 else 1}f}**" for each, figure in figures)
            click.echo(f"| {title} | {unit} | {cells} |")
