import pytest
from click.testing import CliRunner

from orbit_bench.compare.cases import CASES
from orbit_bench.compare.catalogue import SYSTEMS
from orbit_bench.compare.main import main
from orbit_bench.compare.report import Comparison


def test_a_ratio_pairs_the_runs_of_each_round_and_only_the_cases_own_peer_has_a_target():
    rates = {"orbit": [4000, 1000, 3000], "restate": [2000, 500, 1000], "celery": [1000, 1000, 1000]}
    comparison = Comparison("unmerged", {system: [{"per_s": rate} for rate in each] for system, each in rates.items()})
    assert comparison.summary()["ratios"] == {"restate": {"per_s": 2}, "celery": {"per_s": 3}}
    restate, celery = comparison.rows()
    assert restate.endswith("| 3,000 | restate: 1,000 | **2.00** | 2.00 to 3.00 | 2, met |")
    assert celery.endswith("| **3.00** | 1.00 to 4.00 |  |")


def test_a_longer_latency_is_a_miss():
    runs = {"orbit": [{"p50_ms": 2, "p99_ms": 10}], "restate": [{"p50_ms": 4, "p99_ms": 5}]}
    median, p99 = Comparison("latency", runs).rows()
    assert median.endswith("| **2.00** | 2.00 to 2.00 | 1.33, met |")
    assert p99.endswith("| **0.50** | 0.50 to 0.50 | 1, missed |")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_setting_of_a_case_reaches_orbit(case):
    assert case.settings.items() <= SYSTEMS["orbit"].settings_for(case.workload, case.settings).items()


def test_a_setting_comes_from_the_command_line_then_the_workload_then_the_system():
    settings = SYSTEMS["restate"].settings_for("tasks_batch", {"invocations": "7", "capacity": "1"})
    assert settings == {"pad": 0, "workers": 1, "partitions": 2, "invocations": 7, "journal": "0s"}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--case", "batch", "--set", "partitions=2"], "workers, capacity, safety"),
        (["--set", "capacity=many"], "takes a number"),
        (["--drivers", "nowhere"], "Run this in a clone"),
    ],
)
def test_a_mistake_is_named_before_anything_is_installed(arguments, advice, tmp_path):
    result = CliRunner().invoke(main, [*arguments, "--home", str(tmp_path / "home")])
    assert result.exit_code == 2
    assert advice in result.output
    assert not (tmp_path / "home").exists()
