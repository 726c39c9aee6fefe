"""`disco init`: starts a project with copies of this one's `dvc.yaml` and `params.yaml`."""

from importlib.resources import files
from pathlib import Path

from disco.errors import InputError

# DVC would take any file called dvc.yaml in a checkout for a second pipeline.
_TEMPLATES = {"dvc.yaml": "dvc-stages", "params.yaml": "params.yaml", ".dvc/config": "dvc-config"}


def create_project(folder: Path) -> list[Path]:
    """Writes the project's files, or nothing at all if one of them exists already."""
    template = files("disco_pipelines") / "template"
    content = {
        folder / name: (template / source).read_bytes() for name, source in _TEMPLATES.items()
    }
    if taken := [str(path) for path in content if path.exists() or path.is_symlink()]:
        raise InputError(f"Nothing was written, since {', '.join(taken)} would be overwritten")
    if not (folder / ".git").exists():  # DVC would refuse to run.
        content[folder / ".dvc/config"] += b"    no_scm = true\n"
    (folder / ".dvc").mkdir(parents=True, exist_ok=True)
    for path, text in content.items():
        with path.open("xb") as file:
            file.write(text)
    return list(content)
