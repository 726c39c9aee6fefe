"""Guards the files that commands write: each replaces only what it could have written itself."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

from disco import file_kinds
from disco.errors import InputError
from disco.files import is_stream

Test = Callable[[Path, str], bool]
"""Whether a file, of a kind from `file_kinds`, is a command's own output."""

_PREDICTED = re.compile(
    r'_q0\.\d+"?(,|$)|^"?(row_number|photo)"?,"?sample_number|(^|,)"?(?P<label>[^,"]+)"?,"?(?P=label)_p_'
)


def check_output(out: Path, what: str, *inputs: Path, test: Test | None = None) -> None:
    """Refuses a file that is not `what`, by `test` or else by that key of `_TESTS`.

    An empty file, or a stream, may take anything.
    """
    test = test or _TESTS[what]
    if out.is_dir():
        raise InputError(f"{out} is a folder, and the output must be a file")
    if is_stream(out) or not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
    elif any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is an input, and would be overwritten. Name another file.")
    elif out.stat().st_size and not test(out, kind := file_kinds.kind_of(out)):
        raise InputError(
            f"{out} is not {what} but {kind}, and would be overwritten. Name another file."
        )


def beside(out: Path, ending: str) -> Path:
    """Returns the path of a further output. For a stream, it is in the current folder."""
    return Path(out.stem + ending) if is_stream(out) else out.with_name(out.stem + ending)


def say(text: str, out: Path) -> None:
    """Prints what a command has done, but not into its own output."""
    print(text, file=sys.stderr if is_stream(out) else sys.stdout, flush=True)


def picture_notes(path: Path) -> dict[str, str]:
    """Returns the texts in a PNG's header. Any other file has none."""
    from PIL import Image

    try:
        with Image.open(path, formats=["PNG"]) as picture:
            return {str(key): str(value) for key, value in picture.info.items()}
    except (OSError, ValueError, Image.DecompressionBombError):
        return {}


def _start(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(2**16)


def _has_predictions(path: Path, kind: str) -> bool:
    if kind == file_kinds.PARQUET:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            return bool(_PREDICTED.search(",".join(pq.read_schema(path).names)))
        except pa.ArrowException:
            return False
    return kind == file_kinds.TEXT and bool(_PREDICTED.search(_start(path).partition("\n")[0]))


def _is_evidence(path: Path, kind: str) -> bool:
    from disco_pipelines.evidence.audit import PACKED

    try:
        return kind == file_kinds.ZIP and any(n.endswith(PACKED) for n in file_kinds.members(path))
    except BadZipFile:
        return False


_TESTS: dict[str, Test] = {
    "a model": lambda _, kind: kind == file_kinds.MODEL,
    "a plot": lambda path, _: "Matplotlib" in picture_notes(path).get("Software", ""),
    "a report": lambda path, kind: kind == file_kinds.HTML and "<title>disco-nets" in _start(path),
    "an evaluation": lambda path, _: "<title>Evaluation by disco-nets" in _start(path),
    "a file of predictions": _has_predictions,
    "an archive of evidence": _is_evidence,
}
