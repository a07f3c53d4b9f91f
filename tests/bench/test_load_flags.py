"""Flags and arithmetic of the load tools, which need no node."""

import pytest
from click.testing import CliRunner

from orbit_bench.load.distribution import distribution
from orbit_bench.load.tasks.main import admit, execute


def invoke(command, line, tmp_path):
    return CliRunner().invoke(command, line.split(), env={"ORBIT_CREDENTIALS_FILE": str(tmp_path / "absent.json")})


@pytest.mark.parametrize(
    "line",
    [
        "-requests 0",
        "-requests 10001",
        "-concurrency 0",
        "-concurrency 129 -requests 200",
        "-concurrency 5 -requests 4",
        "-workers 0",
        "-workers 33",
        "-capacity 0",
        "-capacity 257",
        "-capacity 205 -workers 5",
        "-durations 60001ms",
        "-durations 0.5ms",
        "-durations -1s",
        "-durations 5",
        "-durations 1s,,2s",
        "-durations " + ",".join(["1ms"] * 17),
        "-timeout 0ms",
        "-timeout 61s",
        "-run-timeout 999ms",
        "-run-timeout 1h1ms",
        "-run-timeout 5999ms -durations 0ms,5s",
        "-poll-interval 99ms",
        "-poll-interval 11s",
    ],
)
def test_a_value_out_of_range_is_refused_by_name(line, tmp_path):
    result = invoke(execute, line, tmp_path)
    assert (result.exit_code, result.stdout) == (2, "")
    assert line.split()[0] in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("command", "line"),
    [
        (execute, "-requests 1 -workers 1 -capacity 1 -timeout 1ms -run-timeout 1s -poll-interval 100ms"),
        (execute, "--requests=10000 --concurrency 128 -workers=32 -capacity 32 --timeout 1m --run-timeout 1h"),
        (execute, "-workers 4 -capacity 256 -durations 0,1.5s,60s -run-timeout 1m1s --poll-interval 10s"),
        (execute, "-durations " + ",".join(["1ms"] * 16)),
        (admit, "-requests 3 --concurrency 3 -queue other"),
    ],
)
def test_values_at_the_limits_get_as_far_as_the_credentials(command, line, tmp_path):
    result = invoke(command, line, tmp_path)
    assert result.exit_code == 2
    assert "No credentials" in result.stderr


def test_percentiles_are_by_nearest_rank():
    assert distribution(range(20, 0, -1)) == {"count": 20, "p50_ms": 10, "p95_ms": 19, "p99_ms": 20, "max_ms": 20}
    assert distribution([]) == {"count": 0, "p50_ms": None, "p95_ms": None, "p99_ms": None, "max_ms": None}
