import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from orbit.cli.main import COMMANDS, main
from orbit_bench.rig.process import environment, script

GUIDE = (Path(__file__).parents[2] / "docs/how-to/cli.md").read_text()


def walk(command, *words):
    yield words, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from walk(command.get_command(context, name), *words, name)


def test_help_lists_every_command_and_imports_none():
    code = "import sys; from orbit.cli.main import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    *page, modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert re.findall(r"^  ([a-z]+)  +[A-Z]", "\n".join(page), re.MULTILINE) == list(COMMANDS)
    assert not {"orbit_sdk", "trio", "msgspec", "rich"} & set(modules.split())


def test_every_command_explains_itself():
    for words, command in walk(main):
        assert command.help, words
        assert CliRunner().invoke(main, [*words, "--help"]).exit_code == 0
    assert CliRunner().invoke(main, ["tasks", "list", "-h"]).exit_code == 0


def test_a_misspelt_command_gets_a_suggestion():
    result = CliRunner().invoke(main, ["queus"])
    assert result.exit_code == 2
    assert "'queues'" in result.stderr


def test_bash_completes_commands_options_and_choices():
    [setup] = re.findall(r"`(eval .*bash_source.*?)`", GUIDE)
    lines = ["orbit que", "orbit tasks res", "orbit tasks resolve --ou", "orbit tasks list --state REC"]
    tab = (
        "COMP_WORDS=({}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); COMPREPLY=(); "
        '_orbit_completion orbit; echo "${{COMPREPLY[*]}}"'
    )
    path = f"{script('orbit').parent}:{environment({})['PATH']}"
    printed = subprocess.check_output(
        ["bash", "-c", "\n".join([setup, *map(tab.format, lines)])], env=environment({"PATH": path}), text=True
    )
    assert printed.splitlines() == ["queues", "resolve result", "--outcome", "RECONCILING"]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_a_completion_script(shell):
    assert f"_ORBIT_COMPLETE={shell}_source orbit" in GUIDE
    result = CliRunner().invoke(main, prog_name="orbit", env={"_ORBIT_COMPLETE": f"{shell}_source"})
    assert f"_ORBIT_COMPLETE={shell}_complete" in result.stdout
