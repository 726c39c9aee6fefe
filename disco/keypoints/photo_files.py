"""Finds the photograph that a file of labels names, often by its path on the tool's server."""

import filecmp
import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from disco.errors import InputError
from disco.images import SUFFIXES

_ELSEWHERE = re.compile(r"/|\.\./|\w+:|.*\?d=")
"""An absolute path, one that leads up, a drive or a URL, or Label Studio's link to local files."""


class PhotoFolder:
    """A folder of photographs. Only files within it are used, where a change would be noticed."""

    def __init__(self, folder: Path) -> None:
        self._folder = Path(os.path.normpath(folder))
        self._stated: dict[Path, Path] = {}

    def find(self, name: str) -> Path:
        """The file at that path, or else the only one that the path can mean."""
        stated = Path(os.path.normpath(self._folder / name))
        is_inside = stated.is_relative_to(self._folder)
        file = stated if is_inside and os.path.isfile(stated) else self._search(name, stated)  # noqa: PTH113
        if not file and not is_inside:
            raise InputError(
                f"{name} lies outside the folder of the images, {self._folder}, which has no such "
                "file. Name a folder that holds it."
            )
        file = file or stated
        if file.suffix.lower() not in SUFFIXES:
            raise InputError(f"{name} does not end in one of {', '.join(SUFFIXES)}")
        if (other := self._stated.setdefault(file, stated)) != stated:
            raise InputError(f"{other} and {stated} would both be {file}, so one is missing")
        return file

    def _search(self, name: str, stated: Path) -> Path | None:
        parts = PurePosixPath(name.rpartition("?d=")[2]).parts or ("",)
        found = self._by_name.get(parts[-1]) or self._by_name.get(unquote(parts[-1]), [])
        if os.path.isfile(stated):  # noqa: PTH113 - Path's raises for a very long name.
            found = [file for file in found if filecmp.cmp(file, stated, shallow=False)]
        elif not _ELSEWHERE.match(name):
            found = [file for file in found if self._may_have_moved(stated, file)]
        matches = [_shared_ending(parts, file.parts) for file in found]
        best = [file for file, match in zip(found, matches, strict=True) if match == max(matches)]
        if len(best) > 1:
            raise InputError(
                f"{name} may be {best[0]} or {best[1]}. Name the folder that it is in."
            )
        return best[0] if best else None

    def _may_have_moved(self, stated: Path, file: Path) -> bool:
        """Tools add or drop folders. But `monday/1.jpg` is never `tuesday/1.jpg`."""
        wanted, found = (set(path.relative_to(self._folder).parts[:-1]) for path in (stated, file))
        return wanted <= found or (found <= wanted and not os.path.isdir(stated.parent))  # noqa: PTH112

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for file in sorted(self._folder.rglob("*")):
            if not any(part.startswith(".") for part in file.relative_to(self._folder).parts):
                files[file.name].append(file)
        return files


def _shared_ending(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    """How many of their last parts are the same."""
    same = [a == b for a, b in zip(reversed(one), reversed(other), strict=False)]
    return [*same, False].index(False)
