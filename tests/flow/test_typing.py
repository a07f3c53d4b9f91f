import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = [f"sdk/examples/{name}.py" for name in ("order_approval", "slow_export", "manual_recovery")]
EXAMPLES += [f"sdk/examples/apps/{name}/{name}.py" for name in ("order_fulfilment", "subscription_billing")]


def test_mypy_accepts_right_workflows_and_refuses_each_mistake(tmp_path):
    mistyped = ["tests/flow/mistyped.py", "tests/flow/mistyped_calls.py"]
    expected = {
        (path, str(number), marked[1])
        for path in mistyped
        for number, line in enumerate((ROOT / path).read_text().splitlines(), 1)
        if (marked := re.search(r"# error: (\S+)$", line))
    }
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    files = ["tests/flow/books.py", *mistyped, *EXAMPLES]
    report = subprocess.run([*command, *files], cwd=ROOT, capture_output=True, text=True)

    found = set(re.findall(r"^(\S+):(\d+): error: .*\[(\S+)\]$", report.stdout, re.MULTILINE))
    assert found == expected, report.stdout + report.stderr
