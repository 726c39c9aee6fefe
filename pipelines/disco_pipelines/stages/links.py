"""Lets DVC keep outputs in a folder that is a link to another disk."""

from pathlib import Path

from disco_pipelines.records.folders import PARAMS
from disco_pipelines.records.params import selected_profile

_STAND_IN = Path(".dvc", "tmp", "gitignore")


def allow_linked_outputs() -> None:
    """Gives each such folder a `.gitignore` that is a link back into the project.

    DVC refuses an output unless the real path of the `.gitignore` beside it is in the repository.
    """
    folders, data = [Path(".disco"), Path("results")], Path("data")
    if any(path.is_symlink() for path in (data, *data.glob("*"))):
        folders.append(data / selected_profile(PARAMS))
    for folder in folders:
        if Path(".dvc").is_dir() and not folder.resolve().is_relative_to(Path.cwd()):
            _link_back(folder.resolve() / ".gitignore")


def _link_back(link: Path) -> None:
    for path in (link, _STAND_IN):
        path.parent.mkdir(parents=True, exist_ok=True)
    _STAND_IN.touch()
    if link.is_symlink():  # The project may have moved.
        link.unlink()
    if not link.exists():
        link.symlink_to(_STAND_IN.resolve())
