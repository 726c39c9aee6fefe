"""A head and a second node on a private network, with MLflow over PostgreSQL and S3.

This process's namespace is the head's. The other node has its own network, processes, host name
and disk, and sees of the head only the installed environment and the folder `mounted`.
"""

import itertools
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

from support.project import require

HEAD = "10.77.0.1"
RAY_ADDRESS, DASHBOARD = f"{HEAD}:6379", "http://127.0.0.1:8265"
MLFLOW, S3 = "http://127.0.0.1:5000", f"http://{HEAD}:8333"


def wait_for(condition, seconds=300, *, watching=None):
    deadline = (asked := time.monotonic()) + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"{condition} never held"
        assert not watching or watching.poll() is None, watching.stdout and watching.stdout.read()
        # Asking a server without a pause would take a core from what is waited for.
        time.sleep(0.02 + min(3 * (time.monotonic() - asked), 0.3))
        asked = time.monotonic()
    return found


def listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


class Contained:
    """A command whose descendants all end with it, as at a power cut."""

    def __init__(self, command, *namespaces, **options):
        unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", *namespaces]
        self.process = subprocess.Popen([*unshare, *map(str, command)], **options)
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        self.first = wait_for(children.read_text).strip()

    def run(self, *command, **options):
        inside = ["nsenter", "--target", self.first, "--net", "--pid", "--mount", "--uts"]
        return subprocess.run([*inside, *map(str, command)], check=True, **options)

    def kill(self):
        self.process.kill()
        self.process.wait()
        wait_for(lambda: not Path(f"/proc/{self.first}/fd/1").exists())


class Cluster:
    def __init__(self, root):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "run `make test-cluster`"
        self.root, self.disk, self.mounted = root, root / "disk", root / "mounted"
        self.logs, self.step_log = root / "logs", self.mounted / "steps"
        self.small = self.mounted / "small"
        self.secrets = {name: secrets.token_hex(16) for name in ("ray", "s3", "database", "mlflow")}
        self._numbers, self._started = itertools.count(2), {}
        for folder in (self.disk, self.mounted, self.small, self.logs):
            folder.mkdir()
        self.variables = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "LANG": "C.UTF-8",
            "HOME": str(self.disk),
            "TMPDIR": str(self.disk),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.secrets["ray"],
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_health_check_period_ms": "500",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_TRACKING_URI": MLFLOW.replace("//", f"//user:{self.secrets['mlflow']}@"),
            "AWS_ACCESS_KEY_ID": "disco",
            "AWS_SECRET_ACCESS_KEY": self.secrets["s3"],
            "AWS_ENDPOINT_URL": S3,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "GLOO_SOCKET_IFNAME": "lan",
        }

    def start(self):
        shell(
            f"ip link add name lan type bridge; ip addr add {HEAD}/24 dev lan; ip link set lan up"
        )
        shell(f"mount -t tmpfs -o size=1m small {self.small}")
        socket.sethostname("head")
        # With this file in its home, Ray does not ask the clouds' metadata services where it is.
        (self.disk / "ray_bootstrap_config.yaml").write_text("{}")
        self._start_postgres()
        self._start_s3()
        self._start_ray("head", HEAD, "--head", "--port=6379", f"--temp-dir={self.disk / 'ray'}")
        self.start_mlflow()
        wait_for(lambda: listening(8265))
        self.add_node()
        self._make_buckets()
        wait_for(lambda: listening(5000))

    def stop(self):
        for name in list(self._started):
            self.kill(name)
        shell(f"umount {self.small}")

    def wait_until_idle(self):
        """A dead driver's workers may take a few more steps."""
        while True:
            before = self.step_log.stat().st_size
            time.sleep(1)
            if self.step_log.stat().st_size == before:
                return

    def kill(self, name):
        self._started.pop(name).kill()

    def on(self, host, *command, **options):
        return self._started[host].run(*command, env=self.variables, **options)

    def add_node(self):
        number = next(self._numbers)
        self.node, address = f"node{number}", f"10.77.0.{number}"
        (disk := self.root / self.node).mkdir()
        setup = f"""
            mount --bind {disk} {self.disk}; cd /; hostname {self.node}; touch {disk}/apart
            until ip link set peer{number} name lan 2>/dev/null; do sleep 0.1; done
            ip link set lo up; ip addr add {address}/24 dev lan; ip link set lan up; "$@"
        """
        node = self._start_ray(self.node, address, f"--address={RAY_ADDRESS}", setup=setup)
        wait_for((disk / "apart").exists)
        shell(f"""
            ip link add name link{number} type veth peer name peer{number} netns {node.first}
            ip link set link{number} master lan up
        """)
        wait_for(lambda: "Ray runtime started" in (self.logs / self.node).read_text())

    def start_mlflow(self):
        database = f"postgresql://disco:{self.secrets['database']}@127.0.0.1/postgres"
        command = ["mlflow", "server", "--workers=1", "--artifacts-destination=s3://mlflow"]
        lean = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self._start("mlflow", command, MLFLOW_BACKEND_STORE_URI=database, **lean)

    def _start(self, name, command, *namespaces, **variables):
        with (self.logs / name).open("a") as log:
            options = {"cwd": self.root, "stdout": log, "stderr": log}
            env = self.variables | {"PYTHONUNBUFFERED": "1", **variables}
            self._started[name] = Contained(command, *namespaces, env=env, **options)
        return self._started[name]

    def _start_ray(self, name, address, *options, setup=None):
        command = ["ray", "start", "--block", "--num-cpus=1", f"--node-ip-address={address}"]
        command += ["--object-store-memory=100000000", *options]
        apart = ["--net", "--uts"] if setup else []
        command = ["sh", "-ec", setup or '"$@"; exit', "sh", *command]
        return self._start(name, command, *apart, STEP_LOG=str(self.step_log))

    def _start_postgres(self):
        (password := self.root / "password").write_text(self.secrets["database"])
        folder = self.root / "postgres"
        script = f"""
            {require("initdb")} -D {folder} -U disco --pwfile={password} -A scram-sha-256 --no-sync
            postgres -D {folder} -h 127.0.0.1 -k '' -F
        """
        # PostgreSQL refuses to run as root.
        self._start("postgres", ["unshare", "--user", "--map-user=1000", "sh", "-ec", script])
        wait_for(lambda: listening(5432))

    def _start_s3(self):
        key = {"accessKey": "disco", "secretKey": self.secrets["s3"]}
        identity = {"name": "disco", "credentials": [key], "actions": ["Admin"]}
        (folder := self.root / "s3").mkdir()
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        # It keeps sockets under fixed names in /tmp, where another such cluster would meet them.
        script = f"""
            exec 3<{require("weed")}; mount --bind {folder} /tmp
            /proc/self/fd/3 server -dir=/tmp -ip={HEAD} -s3 -s3.config=/tmp/s3.json \
                -volume.max=100 -master.volumeSizeLimitMB=64 -master.telemetry=false
        """
        self._start("s3", ["sh", "-ec", script], TMPDIR="/tmp")

    def _make_buckets(self):
        wait_for(lambda: listening(8333, HEAD))
        script = "import boto3; [boto3.client('s3').create_bucket(Bucket=b) for b in BUCKETS]"
        script = script.replace("BUCKETS", repr(["mlflow", "store"]))
        subprocess.run([sys.executable, "-c", script], env=self.variables, check=True)
