"""Finding columns by names that people have typed."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from disco.errors import InputError


def fold(name: str) -> str:
    """A name without what tells no column from another: case, and spaces or underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def words_of(name: str) -> str:
    """In lower case with single spaces, as `customer id` for `CustomerID`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def match_names(present: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """The column that each wanted name means: the very same, or else the only one like it."""
    names, alike = list(present), defaultdict(list)
    for name in names:
        alike[fold(name)].append(name)
    found, exact = [], set(wanted)
    for name in wanted:
        options = alike.get(fold(name), [])
        same = [each for each in options if each == name]
        options = same or [each for each in options if each not in exact]
        if len(options) > 1:
            raise InputError(f"{len(options)} columns are called {name!r}: rename all but one")
        if not options:
            close = difflib.get_close_matches(name, [n for n in names if n not in exact], n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {list_names(names)}."
            raise InputError(f"there is no column {name!r}. {hint}")
        found.append(options[0])
    return found


def list_names(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.60}" for name in names[:most]) + more or "none"
