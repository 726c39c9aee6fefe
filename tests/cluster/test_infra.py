"""The files in infra/ pass their validators, and stop passing when a word is misspelt."""

import json
import os
import re
import shlex
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from support import infra
from support.infra import INFRA, SECRETS, RefusedError, accepted, misspelt_keys, misspelt_words
from support.project import REPOSITORY

pytestmark = pytest.mark.cluster

DOCKERFILE = (INFRA / "Dockerfile").read_text()
SLURM = (INFRA / "slurm.sh").read_text()
# Each stand-in logs its call. The file `fail` holds the calls that then end with status 3.
STAND_IN = """#!/bin/bash
call="${0##*/} $*"
echo "$call" >>calls
echo "$RAY_AUTH_MODE $RAY_AUTH_TOKEN" >>tokens
grep -qFf fail <<<"$call" && exit 3
case $call in
  *--block*) exec sleep 60 ;;
  disco*) until [ -e finish ]; do sleep 0.02; done ;;
esac
"""


def check_line(line):
    infra.check_command(shlex.split(line))


@pytest.mark.parametrize(
    ("name", "check", "free"),
    [
        ("compose.yaml", infra.check_compose, ["services.mlflow"]),
        ("rayjob.yaml", infra.check_rayjob, []),
        ("launcher.yaml", infra.check_launcher, ["available_node_types.gpu"]),
    ],
    ids=["compose", "rayjob", "launcher"],
)
def test_every_misspelt_key_is_refused(name, check, free):
    """The exceptions are names of our choice to which nothing refers."""
    document = infra.load(name)
    check(document)
    assert accepted(check, misspelt_keys(document)) == free


def test_misspelling_reaches_each_key_alone():
    assert list(misspelt_keys({"a": [{"b": 1}, {"b": 2}], "c": 3})) == [
        ("a", {"aa": [{"b": 1}, {"b": 2}], "c": 3}),
        ("a.0.b", {"a": [{"bb": 1}, {"b": 2}], "c": 3}),
        ("a.1.b", {"a": [{"b": 1}, {"bb": 2}], "c": 3}),
        ("c", {"a": [{"b": 1}, {"b": 2}], "cc": 3}),
    ]


@pytest.mark.parametrize(
    ("text", "check", "pattern"),
    [
        (DOCKERFILE, infra.check_dockerfile, r"^([A-Z]+) "),
        (DOCKERFILE, infra.check_dockerfile, r"^COPY (--\w+)"),
        (DOCKERFILE, infra.check_dockerfile, r" ([A-Z_]+)="),
        (SLURM, infra.check_slurm, r"^#SBATCH (--[\w-]+)"),
        (SLURM, infra.check_slurm, r"--signal=B:(\w+)"),
        (SLURM, infra.check_slurm, r"^#(SBATCH)"),
        (SLURM, infra.check_slurm, r"\$\{?([a-z_]+)"),
    ],
    ids=["instruction", "COPY's flag", "ENV", "sbatch's option", "signal", "SBATCH", "variable"],
)
def test_every_misspelt_word_is_refused(text, check, pattern):
    check(text)
    assert accepted(check, misspelt_words(text, pattern)) == []


def test_the_launchers_misspelt_options_are_refused():
    text = json.dumps(infra.load("launcher.yaml"))
    variants = [*misspelt_words(text, r"(--[\w-]+)"), *misspelt_words(text, r"--env=(\w+)")]
    assert accepted(lambda variant: infra.check_launcher(json.loads(variant)), variants) == []


def test_the_servers_know_their_options():
    services = infra.resolve_compose(infra.load("compose.yaml"))
    for words in (services["mlflow"]["command"], ["weed", *services["s3"]["command"]]):
        infra.check_command(words)
        assert accepted(check_line, misspelt_words(shlex.join(words), r" '?(--?\w)")) == []


def test_the_driver_of_mlflows_database_is_installed():
    from sqlalchemy import make_url

    (uri,) = re.findall(r"--backend-store-uri=(\S+)", (INFRA / "compose.yaml").read_text())
    make_url(uri).get_dialect().import_dbapi()


def test_the_rayjob_calls_commands_that_exist():
    job = infra.load("rayjob.yaml")
    _, folder, entrypoint = job["spec"]["entrypoint"].split(maxsplit=2)
    assert folder == f"--chdir={infra.instructions(DOCKERFILE, 'WORKDIR')[-1][0]}"
    (worker,) = infra.ray_groups(job)[1]["template"]["spec"]["containers"]
    assert worker["lifecycle"]["preStop"]["exec"]["command"] == ["disco", "preempt"]
    for line in (entrypoint, "disco preempt"):
        check_line(line)
        assert accepted(check_line, misspelt_words(line, r"(?:disco | --)(\w+)")) == []


def test_rays_autoscaler_starts_gpu_workers_from_zero():
    from ray.autoscaler._private.kuberay.autoscaling_config import (
        _derive_autoscaling_config_from_ray_cr,
    )

    cluster = infra.load("rayjob.yaml")["spec"]["rayClusterSpec"]
    assert cluster["enableInTreeAutoscaling"]
    assert f"\nray=={cluster['rayVersion']}\n" in (REPOSITORY / "constraints.txt").read_text()
    resource = {"metadata": {"name": "test", "namespace": "test"}, "spec": cluster}
    for config in (_derive_autoscaling_config_from_ray_cr(resource), infra.load("launcher.yaml")):
        node_types = config["available_node_types"]
        assert node_types[config["head_node_type"]]["resources"]["CPU"] == 0
        assert node_types["gpu"]["min_workers"] == 0 < node_types["gpu"]["max_workers"]
        assert node_types["gpu"]["resources"]["GPU"] == 1


def test_the_build_sees_what_it_copies_and_no_secret(tmp_path):
    from docker.utils.build import exclude_paths

    copies = infra.instructions(DOCKERFILE, "COPY")
    sources = {word for words in copies for word in words[:-1] if not word.startswith("--")}
    assert [name for name in sources if not (REPOSITORY / name).exists()] == []
    wanted = {f"{name}/a.py" if (REPOSITORY / name).is_dir() else name for name in sources}
    for name in (*wanted, "infra/.env", ".dvc/config.local", ".git/config", "data/a.h5"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    lines = (REPOSITORY / ".dockerignore").read_text().splitlines()
    sent = exclude_paths(str(tmp_path), [line for line in lines if not line.startswith("#")])
    assert {name for name in sent if (tmp_path / name).is_file()} == wanted


def test_the_image_is_not_root_and_tokens_are_on():
    assert infra.instructions(DOCKERFILE, "USER")[-1] == ["1000:1000"]
    assert "RAY_AUTH_MODE=token" in infra.instructions(DOCKERFILE, "ENV")[-1]
    assert infra.load("launcher.yaml")["auth_mode"] == "token"
    assert infra.load("rayjob.yaml")["spec"]["rayClusterSpec"]["authOptions"] == {"mode": "token"}


@pytest.mark.parametrize("name", ["Dockerfile", "rayjob.yaml", "launcher.yaml"])
def test_no_secret_is_written_down(name):
    assert not re.findall(r"\w*(?:TOKEN|PASSWORD|_KEY)\w*", (INFRA / name).read_text())


@pytest.mark.parametrize("name", SECRETS)
def test_compose_has_no_default_secret(name):
    others = {key: value for key, value in SECRETS.items() if key != name}
    for variables in (others, others | {name: ""}):
        with pytest.raises(RefusedError, match=f"{name} is missing a value"):
            infra.resolve_compose(infra.load("compose.yaml"), variables)


def test_compose_passes_secrets_in_the_environment_alone():
    services = infra.resolve_compose(infra.load("compose.yaml"))
    found = {
        (name, key): value
        for name, service in services.items()
        for key, value in service.pop("environment", {}).items()
        if re.search("PASSWORD|_KEY", key)
    }
    password, key, secret = SECRETS.values()
    assert found == {
        ("postgres", "POSTGRES_PASSWORD"): password,
        ("mlflow", "PGPASSWORD"): password,
        # Without these two, SeaweedFS serves anyone.
        **{(name, "AWS_ACCESS_KEY_ID"): key for name in ("s3", "mlflow")},
        **{(name, "AWS_SECRET_ACCESS_KEY"): secret for name in ("s3", "mlflow")},
    }
    assert [value for value in SECRETS.values() if value in json.dumps(services)] == []


@pytest.mark.parametrize("opened", [None, "s3", "mlflow"])
def test_compose_publishes_on_loopback_unless_told(opened):
    variables = SECRETS | ({f"{opened.upper()}_BIND": "0.0.0.0"} if opened else {})
    services = infra.resolve_compose(infra.load("compose.yaml"), variables)
    published = [
        (name, port.get("host_ip"))
        for name, service in sorted(services.items())
        for port in service.get("ports", [])
    ]
    assert published == [
        (name, "0.0.0.0" if name == opened else "127.0.0.1") for name in ("mlflow", "s3")
    ]


class Batch:
    """slurm.sh, with stand-ins for Slurm, Ray and the pipeline."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        (folder / ".venv/bin").mkdir(parents=True)
        for name in ("srun", "scontrol", "ray", "disco"):
            (folder / ".venv/bin" / name).write_text(STAND_IN)
            (folder / ".venv/bin" / name).chmod(0o755)

    def start(self, fail=(), **variables):
        for name, lines in {"calls": [], "tokens": [], "fail": fail}.items():
            (self.folder / name).write_text("".join(f"{line}\n" for line in lines))
        job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "3", "SLURMD_NODENAME": "first"}
        process = subprocess.Popen(
            ["bash", INFRA / "slurm.sh", "--only=hand"],
            cwd=self.folder,
            env={"PATH": os.defpath, "DISCO_STORE": "store", **job, **variables},
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def lines(self, name="calls"):
        return (self.folder / name).read_text().splitlines()

    def wait_for(self, *parts):
        deadline = time.monotonic() + 20
        while not all(any(part in call for call in self.lines()) for part in parts):
            assert time.monotonic() < deadline, self.lines()
            time.sleep(0.02)


@pytest.fixture
def batch(tmp_path):
    batch = Batch(tmp_path)
    yield batch
    for process in batch.processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.parametrize("fail", [[], ["disco preempt"]], ids=["answered", "unanswered"])
def test_slurms_warning_checkpoints_every_node_and_then_requeues(batch, fail):
    process = batch.start(fail)
    batch.wait_for("ray start --head", "srun", "disco reproduce --only=hand")
    process.send_signal(getattr(signal, "SIG" + re.search(r"--signal=B:(\w+)", SLURM)[1]))
    process.wait(20)
    *_, preempt, requeue = batch.lines()
    assert re.fullmatch("srun .*--ntasks-per-node=1 .* disco preempt", preempt)
    assert "--exclude" not in preempt
    assert requeue == "scontrol requeue 7"


def test_srun_and_ray_know_the_scripts_options(batch):
    def check_srun(options):
        infra.run_slurm("srun", *options.split(), "--version")

    process = batch.start()
    batch.wait_for("ray start --head", "srun", "disco reproduce")
    process.send_signal(signal.SIGUSR1)
    process.wait(20)
    calls = "\n".join(batch.lines())
    for check, pattern, count in ((check_srun, r"srun((?: --\S+)+)", 2), (check_line, "ray .*", 3)):
        lines = re.findall(pattern, calls)
        assert len(lines) == count
        for line in lines:
            check(line)
            assert accepted(check, misspelt_words(line, r" (--[\w-]+)")) == []


def test_each_attempt_has_a_new_token_that_no_command_line_shows(batch):
    (batch.folder / "finish").touch()
    tokens = set()
    for _ in range(2):
        assert batch.start(RAY_AUTH_MODE="disabled").wait(20) == 0
        (line,) = set(batch.lines("tokens"))
        assert re.fullmatch("token [0-9a-f]{64}", line)
        assert line.split()[1] not in "".join(batch.lines())
        tokens.add(line)
    assert len(tokens) == 2


@pytest.mark.parametrize(
    ("fail", "variables", "status"),
    [(["disco reproduce"], {}, 3), (["ray"], {}, 1), ([], {"DISCO_STORE": ""}, 1)],
    ids=["pipeline", "head", "no store"],
)
def test_a_failure_ends_the_slurm_job_without_requeueing(batch, fail, variables, status):
    assert batch.start(fail, **variables).wait(20) == status
    assert "scontrol requeue 7" not in batch.lines()


@pytest.mark.parametrize(("variables", "kept"), [({}, True), ({"SLURM_RESTART_COUNT": "1"}, False)])
def test_only_a_requeued_job_drops_dvcs_lock(batch, variables, kept):
    from dvc.rwlock import RWLOCK_FILE

    lock = batch.folder / ".dvc/tmp" / RWLOCK_FILE
    lock.parent.mkdir(parents=True)
    lock.touch()
    (batch.folder / "finish").touch()
    assert batch.start(**variables).wait(20) == 0
    assert lock.exists() == kept
