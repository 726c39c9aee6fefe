"""Tells a job that raised from one whose worker was lost, and from a fault of the whole sweep."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import distributed

import disco
from disco.errors import InputError, PreemptedError
from disco.training.workers import in_group
from disco_pipelines.records.messages import explain, is_full_disk, mask

_LONGEST = 300
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *disco.__path__,
)


class RaisedError(Exception):
    """What a job raised, as one line. The error itself might not survive the way to the driver."""


class SweepError(InputError):
    """A fault that is no single trial's, and so ends the experiment."""


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Prints the traceback of the job's own error, and raises a `RaisedError` in its place."""
    try:
        yield
    except (PreemptedError, SweepError):
        raise
    except (Exception, SystemExit) as error:
        if is_full_disk(error):
            raise SweepError(explain(error)) from None
        if _is_lost_peer(error):
            raise
        print(mask("".join(traceback.format_exception(error))))
        raise RaisedError(_summarise(error)) from None


def _is_lost_peer(error: BaseException) -> bool:
    """The rest of a group may notice a lost worker before Ray does. Gloo's errors have no class."""
    from_gloo = isinstance(error, RuntimeError) and "gloo/transport" in str(error)
    return in_group() and (from_gloo or isinstance(error, distributed.DistError))


def _summarise(error: BaseException) -> str:
    """Its message, and for a bug its kind and the last line outside the libraries."""
    if isinstance(error, InputError):
        return " ".join(explain(error).split())
    frames = traceback.extract_tb(error.__traceback__)
    own = (frame for frame in reversed(frames) if not frame.filename.startswith(_LIBRARIES))
    frame = next(own, frames[-1])
    where = f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}"
    message = mask(str(error).strip()).partition("\n")[0][:_LONGEST]
    return f"{where}: {message}" if message else where
