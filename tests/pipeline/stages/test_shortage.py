"""An experiment whose resources cannot be had fails alone."""

import secrets
import tempfile
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from support.jobs import follow
from support.project import Lab
from support.ring import change, prepared

pytestmark = pytest.mark.usefixtures("no_figures")


def add_greedy(name, **resources):
    """Puts a copy of `ring`, with other data, before it."""
    read = YAML(typ="safe").load(Path("params.yaml"))
    changes = {
        "experiments": {name: "ring:EXPERIMENT", **read["experiments"]},
        name: read["ring"] | {"data": {"points": 32 + len(name)}},
        f"resources.experiments.{name}": resources,
    }
    change(changes)


def test_on_this_machine_it_is_announced_and_the_others_finish(lab, disco_command):
    add_greedy("greedy", workers=4096)
    assert "greedy cannot train here: 4096" in disco_command("stage", "fingerprint")
    _, failures = follow(*prepared())
    assert list(failures) == ["greedy"]
    assert failures["greedy"].startswith("4096 worker(s) need 1 CPU each, but this machine has")
    assert lab.table("ring")
    change({"resources.experiments": {"greedy": {"workers": 1}, "ring": {"workers": 4096}}})
    assert follow(*prepared())[1] == {}  # It has nothing left to train.
    change({"resources.workers": 4096, "resources.experiments": {}})
    assert "greedy: 4096 worker(s)" in disco_command("stage", "fingerprint", status=2)


@pytest.mark.slow
def test_on_a_cluster_it_waits_for_nodes_while_the_others_finish(lab, tmp_path):
    add_greedy("gpu", gpus_per_worker=1)
    add_greedy("group", workers=3)
    add_greedy("many_cores", cpus_per_worker=3)
    change({"resources.wait_seconds": 3})
    prepared()
    # With this file in its home, Ray does not ask the clouds' metadata services where it is.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    project = Lab(tmp_path, isolated=True)
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # For the paths of Ray's sockets.
        variables = {
            "HOME": str(tmp_path),
            "RAY_TMPDIR": short,
            "RAY_ADDRESS": "auto",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        head = "ray start --head --num-cpus=1 --num-gpus=0 --include-dashboard=false"
        script = f"{head} && disco stage fingerprint && disco stage run"
        output = project.run("sh", "-c", script, status=2, env=project.environment() | variables)
    errors = [line for line in output.splitlines() if line.startswith("Error: ")]
    assert sorted(line.split(": ")[1] for line in errors) == ["gpu", "group", "many_cores"], output
    assert all("but the cluster has" in line and "wait_seconds" in line for line in errors)
    assert project.table("ring")
