"""The examples in docs/reference/workflows.md run, and build the JSON that is printed after them."""

import json
import re
import sys
import types
from pathlib import Path

import msgspec

GUIDE = Path(__file__).parents[2] / "docs/reference/workflows.md"
BLOCKS = re.findall(r"^```(python|json)\n(.*?)^```", GUIDE.read_text(), re.MULTILINE | re.DOTALL)


def without_client_calls(code):
    return code.partition("with Client() as client:")[0]


def test_the_guide_runs_and_shows_the_json_that_it_builds(flow_node, module_launch, point_at, monkeypatch):
    module_launch.worker(flow_node, "\n".join(without_client_calls(code) for kind, code in BLOCKS if kind == "python"))
    point_at(flow_node)
    guide = types.ModuleType("guide")
    monkeypatch.setitem(sys.modules, "guide", guide)
    kinds_shown = set()

    for kind, text in BLOCKS:
        if kind == "python":
            exec(text, vars(guide))
            continue
        *_, newest = guide.app.workflows.values()
        built, shown = json.loads(msgspec.json.encode(newest.definition())), json.loads(text)
        assert shown == (built if "steps" in shown else built["steps"])
        kinds_shown |= {step["kind"] for step in built["steps"].values()}

    assert kinds_shown == {"TASK", "TIMER", "SIGNAL", "FAIL", "POLL", "CALL", "MAP", "LOOP"}
