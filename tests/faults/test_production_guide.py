import re
from pathlib import Path

from tests.support import Node, query, run

GUIDE = Path(__file__).parents[2] / "docs/how-to/production.md"


def test_the_users_of_the_guide_can_migrate_and_serve(cluster, launch, tmp_path):
    [script] = re.findall(r"```sql\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    for statement in re.sub(r"\borbit\b", "guide", script).splitlines():  # The cluster has a database of that name.
        query(cluster.mysql.url, statement)
    server, credentials = f"127.0.0.1:{cluster.mysql.port}/guide", tmp_path / "shop.json"
    as_admin = {"ORBIT_DATABASE_URL": f"mysql://orbit_admin:choose-another@{server}"}

    assert run("orbit-admin", "migrate", env=as_admin).returncode == 0
    assert run("orbit-admin", "bootstrap", "--namespace", "shop", "--output", credentials, env=as_admin).returncode == 0
    node = launch.start(Node.serve(tmp_path, f"mysql://orbit_node:choose-one@{server}", beside=credentials))
    task = node.api.post("/v1/tasks", {"handler": "print"})
    assert node.api.get("/v1/tasks")["items"] == [task]
