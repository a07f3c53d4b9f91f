from tests.support import run


def test_the_demo_shows_real_outcomes_and_leaves_nothing_behind(tmp_path):
    # The settings of the user's own node must not leak into it.
    env = {"TMPDIR": str(tmp_path), "ORBIT_TOKEN": "another-node's", "ORBIT_QUEUE_ID": "elsewhere"}
    finished = run("orbit", "demo", env=env, cwd=tmp_path)

    assert (finished.returncode, finished.stderr) == (0, "")
    shown = " ".join(finished.stdout.split())
    assert "attempt 2 FAILED ConnectionError: the image server is busy attempt 3 SUCCEEDED 'orbits.png'" in shown
    assert "The task is RECONCILING" in shown
    assert "resolved SUCCEEDED 'charge-A-17'" in shown
    assert "Receipt(charge='charge-B-52', parcel='parcel-B-52')" in shown
    assert "It returned 2, and its published state is {'sent': ['parcel-ada-1', 'parcel-ada-2']}" in shown
    assert list(tmp_path.iterdir()) == []
