"""`python -m orbit_sdk`."""

import click

from orbit_sdk.cli.worker import worker

if __name__ == "__main__":
    click.Group(commands=[worker], help="The commands of Orbit that need only its SDK.")()
