"""How large a table may be."""

from disco.errors import InputError

MAX_CSV_BYTES = 2 * 10**9
MAX_CELLS = 2 * 10**8
MAX_COLUMNS, MAX_TARGETS = 2000, 256


def check_size(rows: int, columns: int, targets: int = 0) -> None:
    sizes = {
        "columns": (columns, MAX_COLUMNS),
        "targets": (targets, MAX_TARGETS),
        "cells": (rows * columns, MAX_CELLS),
    }
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise InputError(f"the table is over the limit of {limit:,} {what}")
