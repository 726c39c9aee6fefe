"""How large a table may be."""

from disco.errors import InputError

MAX_CSV_BYTES = 2 * 10**9
MAX_CELLS = 2 * 10**8
MAX_COLUMNS, MAX_TARGETS = 2000, 256
MAX_CODES = 100_000
"""The labels of all columns together. Training takes about 12 kB of memory for each."""


def check_size(rows: int, columns: int, targets: int = 0, codes: int = 0, classes: int = 0) -> None:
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
