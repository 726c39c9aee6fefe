"""The stage `fingerprint`: hashes what DVC cannot see, into a small file for each later stage.

It always runs, so it imports torch and the experiments only if something has changed.
"""

import secrets
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from disco.errors import InputError
from disco.files import read_text, write_whole
from disco_pipelines.records.documents import Document, digest, hash_file
from disco_pipelines.records.project import DATA_READS, PARAMS
from disco_pipelines.records.trials import States
from disco_pipelines.reuse import imports, reads
from disco_pipelines.reuse.identity import hash_computation

if TYPE_CHECKING:
    from disco_pipelines.definition.tasks import Task

FOLDER = Path(".disco", "fingerprints")
_LAST = FOLDER.with_suffix(".json")


class _Fingerprints(Document):
    """The hash for each stage, and all that was read to compute them.

    Attributes:
        request: A hash of the options, and of where Python finds modules.
        files: The SHA-256 of `params.yaml`, and of each module and template.
        reads: What the experiments read as they are imported, and as they list their rows.
        records: For each stage, the files that say what else it read when it last ran.
    """

    stages: dict[str, str]
    request: str
    files: dict[str, str]
    libraries: dict[str, str | None]
    reads: States
    records: dict[str, list[Path]]

    def still_hold(self, request: str) -> bool:
        return (
            self.request == request
            and all(hash_file(Path(name)) == sha256 for name, sha256 in self.files.items())
            and all(imports.library_version(name) == then for name, then in self.libraries.items())
            and not reads.changes(self.reads)
        )


def run(only: str | None = None, overrides: Mapping[str, Any] | None = None) -> None:
    if Path("dvc.yaml").exists() and "disco stage search" in read_text(Path("dvc.yaml")):
        raise InputError("dvc.yaml has the stages of an earlier release. Run `disco upgrade`.")
    found = _find_or_compute(only, overrides)
    for stage, sha256 in found.stages.items():
        if others := _other_reads(found, stage):
            sha256 = digest(sha256, others)
        write_whole(FOLDER / stage, f"{sha256}\n".encode())


def _other_reads(found: _Fingerprints, stage: str) -> dict[str, str | None]:
    """Returns the present state of what the stage has read, beyond its code and libraries."""
    known = {f"library {name}" for name in found.libraries} if stage == "run" else set()
    keys = {key for path in found.records[stage] for key in reads.recorded(path)} - known
    return {
        key: secrets.token_hex() if key.startswith("unknown ") else reads.state(key)
        for key in keys
        if not key.startswith("module ")
    }


def _find_or_compute(only: str | None, overrides: Mapping[str, Any] | None) -> _Fingerprints:
    request = digest(only, overrides, sys.path)
    with suppress(InputError, OSError):
        if (last := _Fingerprints.find(_LAST)) and last.still_hold(request):
            return last

    from disco_pipelines.definition.tasks import load_tasks
    from disco_pipelines.records.results import Results
    from disco_pipelines.stages import data

    files = {str(PARAMS): hash_file(PARAMS)} if PARAMS.is_file() else {}
    tasks = load_tasks(only=only, overrides=overrides).values()
    _check_resources(tasks)  # Now, and not after hours of downloads.
    stages = {f"data-{task.name}": digest(data.hash_inputs(task)) for task in tasks}
    records = {f"data-{t.name}": [Path("data", t.profile, t.name, DATA_READS)] for t in tasks}
    records["run"] = [Results(task.results).reads_path for task in tasks]
    roots = [root for task in tasks for root in (*task.code_roots(), task.experiment.reporting)]
    code = imports.reach(f"{__package__}.run", f"{__package__}.data", __name__, *roots)
    templates = {path: hash_file(path) for path in Path(__file__).parents[1].glob("*/*.jinja")}
    runs = [(t.name, t.settings, t.written, t.overrides, t.resources.keep_trials) for t in tasks]
    stages["run"] = digest(runs, code.modules, code.versions(), sorted(templates.values()))
    modules = filter(None, map(imports.find_source, code.modules))
    found = _Fingerprints(
        stages=stages,
        request=request,
        files=files | {str(path): hash_file(path) for path in (*modules, *templates)},
        libraries=code.versions(),
        reads=reads.files_read(hash_computation(*roots)),
        records=records,
    )
    # Raw data may change unseen, and so are looked at every time.
    if not any(task.experiment.sources(task.settings.data) for task in tasks):
        found.write(_LAST)
    return found


def _check_resources(tasks: Collection["Task"]) -> None:
    """Raises if no experiment can run. On a cluster, an autoscaler first gets `wait_seconds`."""
    from disco_pipelines.execution.placement import check_fit, local_nodes, shortage
    from disco_pipelines.records.resources import cluster_address

    if not cluster_address():
        nodes = local_nodes()
        short = [task for task in tasks if shortage(task, nodes)]
        if len(short) == len(tasks):
            check_fit(short, nodes)
        for task in short:
            print(f"Warning: {task.name} cannot train here: {shortage(task, nodes)}")
    elif tasks and all(shortage(task, [{"CPU": 1}]) for task in tasks):  # Any cluster has a core.
        from disco_pipelines.cluster.capacity import wait_for_any

        wait_for_any(tasks)
