"""`disco pack`: the evidence with all that is needed to audit it elsewhere, in one zip."""

import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from disco.errors import InputError
from disco.files import atomic
from disco_pipelines.evidence.audit import PACKED, Audit
from disco_pipelines.reuse.imports import find_source, name_of, reach

MOST_EXPANSION = 50
"""How many times its own size an archive may unpack to. Its large files are not compressed."""
OWN_DATA = "show your own data"

_PROJECT_FILES = ("params.yaml", "dvc.yaml", "dvc.lock", "constraints.txt")
_CHECKOUT_FILES = ("pyproject.toml", "Makefile", "README.md", "LICENSE", ".dvcignore")
"""What `make install` needs. They are packed only from a checkout, since a user's are private."""
_DVC_CONFIG = Path(__file__).parents[1] / "template" / "dvc-config"
"""Packed in place of the project's, which names its remotes and may hold their passwords."""
_PACKAGE_FOLDERS = {"disco_pipelines": "pipelines/"}


def pack(audit: Audit, archive: Path, *, with_data: bool = False) -> dict[str, list[str]]:
    """Writes the archive, and returns the files that it withheld, by the reason.

    Files that may show a user's own data are included only `with_data`.
    """
    if not audit.intact or not audit.project:
        raise InputError(
            f"{audit.root} must be intact, and in its project's results/. `disco audit` says more."
        )
    inside, withheld = f"results/{audit.profile}", defaultdict(list)
    is_checkout = (audit.project / "pipelines" / "disco_pipelines").is_dir()
    names = _PROJECT_FILES + _CHECKOUT_FILES if is_checkout else _PROJECT_FILES
    files = {name: audit.project / name for name in names} | dict(_source(audit))
    files[".dvc/config"] = _DVC_CONFIG
    for evidence in audit.evidence:
        results = evidence.results
        for name in (*results.recorded_hashes, results.name_of(results.summary_path)):
            if evidence.shows_own_data(name) and not with_data:
                withheld[OWN_DATA].append(name)
            elif evidence.is_restricted(name):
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
        for reason, left_out in withheld.items():
            about += [f"Withheld, since they {reason}:", *left_out]
        zipped.writestr(f"{inside}/{PACKED}", "\n".join([*about, ""]))
    return withheld


@contextmanager
def opened(path: Path) -> Iterator[Path]:
    """Yields a profile's folder of results, given itself, a folder around it, or an archive."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Make it with `dvc repro`, or name another.")
    if path.is_dir():
        start = "results/" if (path / "results").is_dir() else ""
        inner = {tables.parent for tables in path.glob(f"{start}*/tables")}
        if len(inner) > 1:
            raise InputError(f"Name one of {', '.join(sorted(map(str, inner)))}")
        yield inner.pop() if inner else path
        return
    with tempfile.TemporaryDirectory(prefix="disco-") as scratch:
        try:
            with zipfile.ZipFile(path) as zipped:
                _check_size(path, zipped.infolist(), shutil.disk_usage(scratch).free)
                zipped.extractall(scratch)  # It makes no links, and drops `..` from paths.
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{path} is no whole archive of `disco pack`: {error}") from error
        with opened(Path(scratch)) as root:
            yield root


def _check_size(path: Path, members: list[zipfile.ZipInfo], free: int) -> None:
    # Python unpacks the other methods in memory, with no regard for the stated size.
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise InputError(f"{path} is compressed in a way that `disco pack` does not use")
    size = sum(member.file_size for member in members)
    if size > MOST_EXPANSION * path.stat().st_size:
        raise InputError(
            f"{path} unpacks to over {MOST_EXPANSION} times its size, as no archive of "
            "`disco pack` does"
        )
    if size > free:
        raise InputError(
            f"{path} unpacks to {size / 1e9:.1f} GB, and {tempfile.gettempdir()} has "
            f"{free / 1e9:.1f} GB free. Set TMPDIR to a larger disk."
        )


def _source(audit: Audit) -> Iterator[tuple[str, Path]]:
    """Yields each file of the installed code and the user's, with its path in a checkout."""
    roots = []
    for evidence in audit.evidence:
        roots.append(evidence.results.sweep.definition)
        if evidence.experiment:
            roots.append(evidence.experiment.reporting)
        read = (key.partition(" ") for key in evidence.results.reads)
        roots += (name_of(str(Path(name).absolute())) for kind, _, name in read if kind == "code")
    modules = {name for name in reach(pack, *roots).modules if not Path(name).anchor}
    for name in sorted(modules | {name.partition(".")[0] for name in modules}):
        if not (source := find_source(name)):  # A folder without __init__.py.
            continue
        package, is_folder = name.partition(".")[0], source.stem == "__init__"
        base = source.parents[name.count(".") + is_folder]
        paths = sorted(source.parent.rglob("*")) if is_folder and name == package else [source]
        for path in (path for path in paths if _is_source(package, path)):
            yield _PACKAGE_FOLDERS.get(package, "") + path.relative_to(base).as_posix(), path


def _is_source(package: str, path: Path) -> bool:
    is_template = package == "disco_pipelines" and path.parent.name == "template"
    return is_template or path.suffix in (".py", ".typed", ".jinja")
