"""Checks a table's size and the column names that a user typed, and words the messages."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from disco.errors import InputError

MAX_CELLS = 2 * 10**8
MAX_COLUMNS, MAX_TARGETS = 2000, 256
MAX_CODES = 100_000
"""The labels of all inputs together. Training takes about 12 kB of memory for each."""
_MOST_LISTED = 20


def check_size(
    rows: int = 0, columns: int = 0, targets: int = 0, codes: int = 0, classes: int = 0
) -> None:
    sizes = {
        "columns": (columns, MAX_COLUMNS),
        "targets": (targets, MAX_TARGETS),
        "cells": (rows * columns, MAX_CELLS),
        "labels in all of its columns": (codes, MAX_CODES),
        "classes in all of its targets, where a pair counts as one": (classes, MAX_TARGETS),
    }
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise InputError(f"the table is over the limit of {limit:,} {what}")


def normalise_name(name: str) -> str:
    """Drops the case, spaces and underscores, which do not matter in a column's name."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def words_of(name: object) -> str:
    """Splits a name into lower-case words, such as `customer id` for `CustomerID`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def match_names(present: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """Finds each wanted column: by its exact name, or else as the only one with a similar name."""
    names, similar = list(present), defaultdict(list)
    for name in names:
        similar[normalise_name(name)].append(name)
    found, taken = [], set(wanted)
    for name in wanted:
        options = similar.get(normalise_name(name), [])
        exact = [option for option in options if option == name]
        options = exact or [option for option in options if option not in taken]
        if len(options) > 1:
            raise InputError(f"{len(options)} columns are called {name!r}: rename all but one")
        if not options:
            close = difflib.get_close_matches(name, [n for n in names if n not in taken], n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {list_names(names)}."
            raise InputError(f"there is no column {name!r}. {hint}")
        found.append(options[0])
    return found


def list_names(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.60}" for name in names[:most]) + more or "none"


def list_notes(notes: Sequence[str]) -> list[str]:
    """Returns the first notes as sentences, and a count of the rest."""
    lines = [f"{note.removesuffix('.')}." for note in notes[:_MOST_LISTED]]
    if len(notes) > _MOST_LISTED:
        lines.append(f"there are {len(notes) - _MOST_LISTED:,} more notes.")
    return lines


class ColumnErrors(list[str]):
    """Collects an error for each column, so that one message can list them all."""

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.append(str(error))

    def raise_any(self) -> None:
        if len(self) == 1:
            raise InputError(self[0])
        if self:
            lines = [f"{len(self):,} columns cannot be read:", *self[:_MOST_LISTED]]
            if len(self) > _MOST_LISTED:
                lines.append("and more")
            raise InputError("\n  ".join(lines))
