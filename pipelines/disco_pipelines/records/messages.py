"""Errors as text for the console, and so for a job's log."""

import errno
import re
import traceback
from collections.abc import Mapping, Sequence

from disco.errors import InputError

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_MOST_NAMED = 4


def explain(error: BaseException) -> str:
    """Describes an error for the user, with the password of any address masked."""
    text = str(error).strip() or type(error).__name__
    if isinstance(error, OSError) and is_full_disk(error):
        text = f"the disk is full{f' at {error.filename}' if error.filename else ''}"
    return mask(text)


def explain_fully(error: BaseException) -> str:
    """As `explain`, with the traceback of an error that is in someone's code."""
    if isinstance(error, InputError | OSError) or hasattr(error, "cause"):  # Ray's has its own.
        return explain(error)
    return mask("".join(traceback.format_exception(error)).strip())


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def list_failures(errors: Mapping[str, str]) -> str:
    """An indented line for each of the first few trials, by name, with why it failed."""
    lines = [f"  {name}: {error}" for name, error in errors.items()]
    if len(lines) > _MOST_NAMED + 1:
        lines[_MOST_NAMED:] = [f"  and {len(lines) - _MOST_NAMED} more"]
    return "\n".join(lines)


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (" and more" if len(names) > _MOST_NAMED else "")


def mask(text: str) -> str:
    return _CREDENTIALS.sub("***@", text)
