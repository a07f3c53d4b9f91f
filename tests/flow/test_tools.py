"""The builder checks a function wherever it comes from, and under a debugger."""

import py_compile
import subprocess
import sys

import pytest

from tests.flow.programs import workflow_of

PROGRAM = """\
from orbit_sdk import App, BuildError

def discount(w, cents):
    args = {"cents": cents}
    PAUSE
    with w.when(cents > 50_000):
        args["discount"] = 10
    w.task("pay", "pay", args)

def main():
    try:
        App().workflow(discount).definition()
    except BuildError as error:
        print("Refused:", error)

main()
"""
REFUSAL = "would change `args`"


def python(*args, stdin=""):
    return subprocess.run([sys.executable, *args], input=stdin, capture_output=True, text=True, timeout=60).stdout


def test_code_with_no_source_file_is_checked(tmp_path):
    program = PROGRAM.replace("PAUSE", "pass")
    source = tmp_path / "program.py"
    source.write_text(program)
    compiled = py_compile.compile(source, tmp_path / "compiled.pyc")
    source.write_text("# Edited since\n")

    assert REFUSAL in python("-c", program)
    assert REFUSAL in python("-i", stdin=program)
    assert REFUSAL in python("-X", "no_debug_ranges", compiled)


@pytest.mark.parametrize(
    "commands", ["p sorted(args)\ncontinue\n", "p sorted(args)\nstep\nstep\nstep\nstep\nnext\ncontinue\n"]
)
def test_a_debugger_can_stop_in_the_function_which_is_still_checked(commands):
    output = python("-c", PROGRAM.replace("PAUSE", "breakpoint(); pass"), stdin=commands)

    assert "['cents']" in output
    assert REFUSAL in output


def test_the_largest_graph_builds_with_a_branch_for_each_step():
    """To look through the table or the results at each branch would take far longer than a test may."""
    workflow = workflow_of("""
        table, results, by_name, seen = [{"name": f"s{n}"} for n in range(10_000)], [], {}, set()
        for position, row in enumerate(table):
            seen.add(row["name"])
            with w.when(sale.cents == position):
                results.append(step(row["name"], table[position]))
                by_name[row["name"]] = results[-1]
        return w.first(*results, 0)
    """)

    assert len(workflow.definition().steps) == 10_000
