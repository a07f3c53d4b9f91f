import pytest
from click.testing import CliRunner

from orbit_bench.compare.catalogue import SYSTEMS
from orbit_bench.compare.main import main
from orbit_bench.compare.report import Comparison


def comparison(workload, key, **values):
    return Comparison(workload, {system: [{key: value} for value in runs] for system, runs in values.items()})


def test_a_ratio_pairs_the_runs_of_each_round():
    throughput = comparison("tasks_single", "per_s", orbit=[4000, 1000, 3000], restate=[2000, 500, 1000])
    restate = throughput.summary()["systems"]["restate"]
    assert (restate["median"], restate["speedup_of"]) == (1000, {"orbit": 2.0})
    assert "2.00x as fast" in throughput.text()


def test_a_longer_latency_shows_as_a_miss_and_comes_last_in_the_chart():
    latency = comparison("latency", "p50_ms", orbit=[4.0], dramatiq=[2.0])
    assert latency.speedups("dramatiq") == {"orbit": 0.5}
    assert latency.text().splitlines()[-2:] == [f"dramatiq  {'░' * 24} 2.00", f"orbit     {'█' * 48} 4.00"]


def test_a_setting_comes_from_the_command_line_then_the_workload_then_the_system():
    settings = SYSTEMS["restate"].settings_for("tasks_batch", {"invocations": "7", "capacity": "1"})
    assert settings == {"workers": 1, "partitions": 2, "invocations": 7, "journal": "0s"}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["orbit", "--set", "partitions=2"], "workers, capacity, safety"),
        (["orbit", "--set", "capacity=many"], "takes a number"),
        (["orbit", "--drivers", "nowhere"], "Run this in a clone"),
    ],
)
def test_a_mistake_is_named_before_anything_is_installed(arguments, advice, tmp_path):
    result = CliRunner().invoke(main, [*arguments, "--home", str(tmp_path / "home")])
    assert result.exit_code == 2
    assert advice in result.output
    assert not (tmp_path / "home").exists()
