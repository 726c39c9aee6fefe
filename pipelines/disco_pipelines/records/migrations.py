"""Upgrades stored JSON documents to today's format as they are read, one version at a time.

Both earlier releases wrote `format: 1`. Where the first differs from the second, it counts as
version 0. This release writes version 2 of the documents that have changed since.

To change a document, raise its class's `format` and add a step to `_STEPS`. Files are never
rewritten, since an audit's digest is a hash of their bytes. The upgrades that need an experiment's
code are in `evidence/migrations.py`.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def upgrade(kind: str, content: Json) -> Json:
    """Applies all due steps to the JSON of a document whose class is called `kind`."""
    version = content["format"]
    if version == 1 and kind == "Summary" and "findings" not in content:
        version = 0
    while step := _STEPS.get((kind, version)):
        version += 1
        content = step(content) | {"format": version}
    return content


def _only_new_fields(content: Json) -> Json:
    """The step to a version whose new fields have defaults that suit old files."""
    return content


def _sweep_to_2(sweep: Json) -> Json:
    return sweep | {"dataset": upgrade("Dataset", sweep["dataset"])}


def _summary_to_1(summary: Json) -> Json:
    """The first release recorded no tables or verdicts, nor the code that wrote them as text."""
    findings: Json = {
        "tables": [],
        "published": {},
        "verdicts": [],
        "departures": [],
        "restricted": [],
    }
    return summary | {"findings": findings, "renderer": "", "reporter": "", "original_format": 0}


def _summary_to_2(summary: Json) -> Json:
    """With no hash of its inputs, the next run writes the tables again."""
    return {"inputs": "", "original_format": 1} | summary


_STEPS: dict[tuple[str, int], Callable[[Json], Json]] = {
    ("Dataset", 1): _only_new_fields,
    ("Trial", 1): _only_new_fields,
    ("Scores", 1): _only_new_fields,
    ("Sweep", 1): _sweep_to_2,
    ("Summary", 0): _summary_to_1,
    ("Summary", 1): _summary_to_2,
}
"""The step to the next version, by a document's class and version."""


def old_row_name(name: str) -> str:
    """Returns a `Grid` row's name before version 2, which dropped its punctuation."""
    return re.sub(r"[^\w.+-]", "", name)


def old_path(folder: Path, name: str) -> Path | None:
    """Returns the file that has this name unescaped, as before version 2, if there is one."""
    path = folder / name
    is_inside = ".." not in Path(name).parts and path.is_relative_to(folder)
    # `Path.is_file` would raise for a name that is too long.
    return path if is_inside and os.path.isfile(path) else None  # noqa: PTH113
