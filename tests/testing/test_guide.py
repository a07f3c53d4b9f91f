import re
import subprocess
import sys
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs/how-to/testing.md"


def test_the_guide_passes_in_a_project_that_has_only_installed_orbit(tmp_path):
    source = "\n\n".join(re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL))
    (tmp_path / "test_billing.py").write_text(source)

    run = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)

    assert f"{source.count('def test_')} passed" in run.stdout, run.stdout + run.stderr


def test_the_plugin_loads_no_engine_until_a_test_asks():
    check = "import sys, orbit.testing.plugin; print(sorted({'trio', 'pykka', 'orbit_sdk'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "[]\n"
