"""Validators for the files in infra/, and misspelt copies of those files to try them on."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import warnings
from functools import cache
from importlib import import_module
from importlib.resources import files
from pathlib import Path

import disco_pipelines.cluster
import disco_pipelines.tracking  # noqa: F401

# isort: split
import jsonschema
from ruamel.yaml import YAML
from typer.main import get_command

from support.project import REPOSITORY, require

INFRA = REPOSITORY / "infra"
SECRETS = {name: f"<{name}>" for name in ("POSTGRES_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY")}
# No validator knows which variables a program reads, and a misspelt one is silently ignored.
VARIABLES = {
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"),
    *("DISCO_DATA", "DISCO_REVISION", "DISCO_STORE", "HOME", "LD_LIBRARY_PATH"),
    *("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI", "MLFLOW_S3_ENDPOINT_URL"),
    *("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "PGPASSWORD", "POSTGRES_PASSWORD", "POSTGRES_USER"),
    *("RAY_AUTH_MODE", "RAY_USAGE_STATS_ENABLED"),
}


class RefusedError(Exception):
    pass


def load(name):
    """With YAML's aliases written out, so that each copy of a key can be changed alone."""
    return json.loads(json.dumps(YAML(typ="safe").load(INFRA / name)))


def misspell(word):
    """Doubles a letter. A shortened option would pass for an abbreviation."""
    return re.sub("[A-Za-z]", r"\g<0>\g<0>", word, count=1)


def misspelt_keys(node):
    """Yields each key's path, and a copy of the whole in which that key alone is misspelt."""
    if isinstance(node, dict):
        for key, value in node.items():
            yield key, {misspell(name) if name == key else name: node[name] for name in node}
            for path, changed in misspelt_keys(value):
                yield f"{key}.{path}", node | {key: changed}
    elif isinstance(node, list):
        for index, value in enumerate(node):
            for path, changed in misspelt_keys(value):
                yield f"{index}.{path}", [*node[:index], changed, *node[index + 1 :]]


def misspelt_words(text, pattern):
    """Likewise for each match's first group."""
    matches = list(re.finditer(pattern, text, re.MULTILINE))
    assert matches, pattern
    for match in matches:
        yield match[1], text[: match.start(1)] + misspell(match[1]) + text[match.end(1) :]


def accepted(check, variants):
    """The labels of the variants that `check` lets through."""
    labels = []
    for label, variant in variants:
        try:
            check(variant)
        except RefusedError:
            continue
        labels.append(label)
    return labels


def check_dockerfile(text):
    _run("hadolint", "--failure-threshold=style", "-", stdin=text)
    for settings in instructions(text, "ENV"):
        _check_names((setting.split("=")[0] for setting in settings), VARIABLES)


def instructions(dockerfile, name):
    """The words after each instruction of that name."""
    lines = dockerfile.replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith(f"{name} ")]


def resolve_compose(document, variables=SECRETS):
    """The services as Compose would start them. It reads no `.env` of the developer's."""
    command = ["docker-compose", f"--env-file={os.devnull}", f"--project-directory={INFRA}"]
    command += ["--file=-", "config", "--format=json"]
    return json.loads(_run(*command, stdin=json.dumps(document), variables=variables))["services"]


def check_compose(document):
    for service in resolve_compose(document).values():
        _check_names(service.get("environment", {}), VARIABLES)


def check_command(words):
    """Has the program's own parser read the arguments, without running the command."""
    program, command, *arguments = words
    if program == "weed":
        _check_names((argument.split("=")[0] for argument in arguments), _weed_flags(command))
        return
    module = {"disco": "disco_pipelines.cli", "mlflow": "mlflow.cli", "ray": "ray.scripts.scripts"}
    with warnings.catch_warnings(action="ignore"):  # Of their own deprecated code.
        cli = import_module(module[program])
    commands = (get_command(cli.app) if program == "disco" else cli.cli).commands
    _check_names([command], commands)
    try:
        commands[command].make_context(command, arguments)
    except Exception as error:  # Typer has a copy of click, with its own classes of error.
        raise RefusedError(repr(error)) from error


def check_rayjob(document):
    _validate(_rayjob_validator(), document)
    for group in ray_groups(document):
        parameters = group["rayStartParams"].items()
        check_command(["ray", "start", *(f"--{key}={value}" for key, value in parameters)])
        for container in group["template"]["spec"]["containers"]:
            _check_names((entry["name"] for entry in container.get("env", [])), VARIABLES)
            for amounts in container["resources"].values():
                _check_names(amounts, {"cpu", "memory", "ephemeral-storage", "nvidia.com/gpu"})


def ray_groups(rayjob):
    cluster = rayjob["spec"]["rayClusterSpec"]
    return [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]


def check_launcher(document):
    from botocore.validate import ParamValidator

    _validate(_launcher_validator(), document)
    _check_names([document["head_node_type"]], document["available_node_types"])
    for node_type in document["available_node_types"].values():
        _check_names(node_type["resources"], {"CPU", "GPU"})
        request = node_type["node_config"] | {"MinCount": 1, "MaxCount": 1}
        if (errors := ParamValidator().validate(request, _run_instances())).has_errors():
            raise RefusedError(errors.generate_report())
    for key in ("run_options", "head_run_options", "worker_run_options"):
        for option in document["docker"][key]:
            name, *values = option.split("=")
            _check_names([name], {"--env", "--gpus", "--ulimit", "--volume"})
            if name == "--env":
                _check_names(values[:1], VARIABLES)
    for command in document["head_start_ray_commands"] + document["worker_start_ray_commands"]:
        check_command(shlex.split(command))


def check_slurm(script):
    # sbatch stops at the first bad directive. Given one last, it reads all and submits nothing.
    last = list(re.finditer("^#SBATCH .*\n", script, re.MULTILINE))[-1].end()
    try:
        run_slurm("sbatch", stdin=f"{script[:last]}#SBATCH --stop-here\n{script[last:]}")
    except RefusedError as error:
        if "--stop-here" not in str(error).splitlines()[0]:
            raise
    _check_names(re.findall(r"^#(\w+)", script, re.MULTILINE), {"SBATCH"})
    _run("shellcheck", "-", stdin=script)


def run_slurm(*command, stdin=""):
    settings = "ClusterName=test SlurmctldHost=localhost SelectType=select/cons_tres"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "slurm.conf")
        path.write_text(settings.replace(" ", "\n") + "\n")
        _run(*command, stdin=stdin, variables={"SLURM_CONF": str(path)})


def _run(program, *arguments, stdin="", variables=None):
    result = subprocess.run(
        [require(program), *arguments],
        input=stdin,
        env={"PATH": os.environ["PATH"], **(variables or {})},
        capture_output=True,
        encoding="utf-8",
        timeout=60,
    )
    if result.returncode or result.stderr:  # Compose only warns of a variable that is not set.
        raise RefusedError(result.stdout + result.stderr)
    return result.stdout


def _check_names(names, known):
    if unknown := set(names) - set(known):
        raise RefusedError(f"unknown: {sorted(unknown)}")


def _validate(validator, document):
    if error := next(validator.iter_errors(document), None):
        raise RefusedError(f"{error.json_path}: {error.message}")


@cache
def _weed_flags(command):
    usage = subprocess.run([require("weed"), command, "-h"], capture_output=True, text=True)
    return re.findall(r"^ +(-\S+)", usage.stdout + usage.stderr, re.MULTILINE)


@cache
def _run_instances():
    from botocore.session import get_session

    return get_session().get_service_model("ec2").operation_model("RunInstances").input_shape


@cache
def _launcher_validator():
    schema = json.loads((files("ray.autoscaler") / "ray-schema.json").read_text())
    schema["properties"]["provider"]["additionalProperties"] = False
    return jsonschema.Draft7Validator(schema)


@cache
def _rayjob_validator():
    """Kubernetes' own schemas, inside the part of KubeRay's that the file uses.

    No Python package carries KubeRay's CRD. Check any key that you add here against the types in
    KubeRay's `ray-operator/apis/ray/v1`.
    """

    def closed(**properties):
        return {"type": "object", "properties": properties, "additionalProperties": False}

    text, flag, count = {"type": "string"}, {"type": "boolean"}, {"type": "integer", "minimum": 0}
    group = {
        "rayStartParams": {"type": "object", "additionalProperties": text},
        "template": {"$ref": "#/$defs/io.k8s.api.core.v1.PodTemplateSpec"},
    }
    workers = closed(groupName=text, replicas=count, minReplicas=count, maxReplicas=count, **group)
    cluster = closed(
        rayVersion=text,
        authOptions=closed(mode={"enum": ["token", "disabled"]}),
        enableInTreeAutoscaling=flag,
        autoscalerOptions=closed(version={"enum": ["v1", "v2"]}, idleTimeoutSeconds=count),
        headGroupSpec=closed(serviceType=text, **group),
        workerGroupSpecs={"type": "array", "items": workers},
    )
    job = closed(
        apiVersion={"const": "ray.io/v1"},
        kind={"const": "RayJob"},
        metadata={"$ref": "#/$defs/io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"},
        spec=closed(
            entrypoint=text,
            backoffLimit=count,
            shutdownAfterJobFinishes=flag,
            ttlSecondsAfterFinished=count,
            rayClusterSpec=cluster,
        ),
    )
    schemas = files("kubernetes_validate") / "kubernetes-json-schema/v1.33.0-local-strict"
    definitions = json.loads((schemas / "_definitions.json").read_text(encoding="utf-8"))["$defs"]
    return jsonschema.Draft202012Validator(job | {"$defs": definitions})
