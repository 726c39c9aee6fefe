"""Tells installed libraries from a project's code, and finds their versions."""

import json
import re
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import PurePath

_OTHER_NAMES = {"PIL": "pillow", "ruamel": "ruamel.yaml", "sklearn": "scikit-learn"}
_ALL_DISTRIBUTIONS = cache(metadata.packages_distributions)


def is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts)


@cache
def version(distribution: str) -> str | None:
    """Its version, with the commit if it was installed from a repository."""
    try:
        found = metadata.distribution(distribution)
    except (metadata.PackageNotFoundError, ValueError):
        return None
    origin = json.loads(found.read_text("direct_url.json") or "{}")
    return f"{found.version} {origin.get('vcs_info', {}).get('commit_id', '')}".strip()


def distributions(libraries: Iterable[str]) -> set[str]:
    """Most have the library's name. Finding another reads the file lists of all that there are."""
    found = set()
    for library in libraries:
        name = _OTHER_NAMES.get(library, library)
        found.update([name] if version(name) else _ALL_DISTRIBUTIONS().get(library, []))
    return found


def with_requirements(names: Iterable[str]) -> set[str]:
    """These distributions, and the installed ones that they require."""
    found, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in found and version(name):
            found.add(name)
            pending += _requirements(name)
    return found


@cache
def _requirements(distribution: str) -> list[str]:
    if distribution == "torch":  # Its version fixes those that compute.
        return []
    lines = (line for line in metadata.requires(distribution) or () if "extra ==" not in line)
    return [re.split(r"[^\w.-]", line)[0].lower() for line in lines]
