"""Errors as text for the console, and so for a job's log."""

import errno
import re
import traceback

from disco.errors import InputError

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


def explain(error: BaseException) -> str:
    """Describes an error for the user, with the password of any address masked."""
    text = str(error).strip() or type(error).__name__
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        text = f"the disk is full{f' at {error.filename}' if error.filename else ''}"
    return mask(text)


def explain_fully(error: BaseException) -> str:
    """As `explain`, with the traceback of an error that is in someone's code."""
    if isinstance(error, InputError | OSError) or hasattr(error, "cause"):  # Ray's has its own.
        return explain(error)
    return mask("".join(traceback.format_exception(error)).strip())


def mask(text: str) -> str:
    return _CREDENTIALS.sub("***@", text)
