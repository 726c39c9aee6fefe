"""`disco pack`: the evidence with all that is needed to audit it elsewhere, in one zip."""

import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from disco.errors import InputError
from disco.files import atomic
from disco_pipelines.definition.imports import find_source, reach
from disco_pipelines.evidence.audit import PACKED, Audit

MAX_UNPACKED_BYTES = 200 * 10**9
"""Several times the results of the profile `paper`."""
OWN_DATA = "show your own data"

_PROJECT_FILES = (
    *("params.yaml", "dvc.yaml", "dvc.lock", ".dvc/config", ".dvcignore"),
    *("pyproject.toml", "constraints.txt", "Makefile", "README.md", "LICENSE"),
)
_PACKAGE_FOLDERS = {"disco_pipelines": "pipelines/"}


def pack(audit: Audit, archive: Path, *, with_data: bool = False) -> dict[str, list[str]]:
    """Returns the files that it withheld, by the reason. `with_data` includes a user's own."""
    if not audit.intact or not audit.project:
        raise InputError(
            f"{audit.root} must be intact, and in its project's results/. `disco audit` says more."
        )
    inside, withheld = f"results/{audit.profile}", defaultdict(list)
    files = {name: audit.project / name for name in _PROJECT_FILES} | dict(_source(audit))
    for case in audit.cases():
        results = case.results
        for name in (
            *case.sealed,
            *map(results.name_of, (results.summary_path, results.runs_path)),
        ):
            if case.shows_own_data(name) and not with_data:
                withheld[OWN_DATA].append(name)
            elif case.is_restricted(name):
                withheld["show other people's images"].append(name)
            else:
                files[f"{inside}/{name}"] = audit.root / name
    with (
        atomic(archive) as scratch,
        zipfile.ZipFile(scratch, "w", strict_timestamps=False) as zipped,
    ):
        for name, path in files.items():
            if path.is_file():
                dense = path.suffix in (".pt", ".parquet", ".png")
                zipped.write(path, name, zipfile.ZIP_STORED if dense else zipfile.ZIP_DEFLATED)
        about = [f"Digest: {audit.digest}"]
        for reason, names in withheld.items():
            about += [f"Withheld, since they {reason}:", *names]
        zipped.writestr(f"{inside}/{PACKED}", "\n".join([*about, ""]))
    return withheld


@contextmanager
def opened(path: Path) -> Iterator[Path]:
    """The profile's folder of results that `path` is, holds alone, or has packed."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Make it with `dvc repro`, or name another.")
    if path.is_dir():
        start = "results/" if (path / "results").is_dir() else ""
        inner = {each.parent for each in path.glob(f"{start}*/tables")}
        if len(inner) > 1:
            raise InputError(f"Name one of {', '.join(sorted(map(str, inner)))}")
        yield inner.pop() if inner else path
        return
    with tempfile.TemporaryDirectory(prefix="disco-") as scratch:
        try:
            with zipfile.ZipFile(path) as zipped:
                if sum(each.file_size for each in zipped.infolist()) > MAX_UNPACKED_BYTES:
                    raise InputError(f"{path} unpacks to over {MAX_UNPACKED_BYTES / 1e9:.0f} GB")
                zipped.extractall(scratch)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is no whole archive of `disco pack`: {error}") from error
        with opened(Path(scratch)) as root:
            yield root


def _source(audit: Audit) -> Iterator[tuple[str, Path]]:
    """The installed code, with a user's own, laid out as in a checkout."""
    roots = [case.results.sweep.definition for case in audit.cases()]
    roots += (case.experiment.reporting for case in audit.cases() if case.experiment)
    modules = reach(pack, *roots).modules
    for package in sorted({name.partition(".")[0] for name in modules}):
        if not (first := find_source(package)):
            continue
        folder, paths = first.parent, [first]
        if first.stem == "__init__":
            folder, paths = folder.parent, sorted(folder.rglob("*"))
        for path in (path for path in paths if path.suffix in (".py", ".typed", ".jinja")):
            yield _PACKAGE_FOLDERS.get(package, "") + path.relative_to(folder).as_posix(), path
