"""Imports the experiments that `params.yaml` names, and gives each its settings."""

import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import create_model

from disco.errors import InputError
from disco_pipelines.definition.experiment import Experiment, Grid
from disco_pipelines.definition.trial import classes_in
from disco_pipelines.records.params import (
    RESERVED,
    as_written,
    choose_profile,
    overridden,
    read_outline,
    validate_profile,
)
from disco_pipelines.records.project import PARAMS, Folders
from disco_pipelines.records.resources import Resources
from disco_pipelines.records.settings import Settings, flatten
from disco_pipelines.reuse import watch
from disco_pipelines.reuse.imports import Root, is_users, stems


@dataclass(frozen=True)
class Task(Folders):
    """One experiment under one profile.

    Attributes:
        definition: Its import path.
        overrides: The values of `--set` that went into its settings.
        written: Its settings as they are written, which can be compared without its code.
    """

    definition: str
    experiment: Experiment
    settings: Any
    resources: Resources
    overrides: dict[str, Any] = field(default_factory=dict)
    written: dict[str, Any] | None = field(default=None, compare=False)

    def code_roots(self) -> list[Root]:
        """Returns where its code starts, apart from that of its tables."""
        rows = self.experiment.planned_rows(self.settings)
        settings = [(row.candidates, row.validation, row.test) for row in rows]
        parts = filter(callable, vars(self.experiment).values())
        return [self.definition, *self.roots(*parts), *dict.fromkeys(classes_in(settings))]

    def roots(self, *parts: Callable[..., object]) -> list[Root]:
        """Returns these functions, with the whole experiment in place of a closure or `partial`.

        Those have no name to look up, and got their values where the experiment is made.
        """
        return [
            self.definition if "<" in getattr(part, "__qualname__", "<partial>") else part
            for part in parts
        ]


def load_tasks(
    profile: str | None = None,
    only: str | None = None,
    path: Path = PARAMS,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Task]:
    """Checks every profile, and resolves the given one, or else the one that the file selects.

    With `only`, no other experiment is imported or checked. `overrides` are those of `--set`.
    """
    outline = read_outline(path)
    profile = choose_profile(outline, path, profile, only)
    others = {name for name in outline.experiments if only not in (None, name)}

    def without_others(tree: Mapping[str, Any] | None) -> dict[str, Any]:
        return {key: value for key, value in (tree or {}).items() if key not in others}

    paths = without_others(outline.experiments)
    experiments = {}
    for name, where in paths.items():
        if name in RESERVED:
            raise InputError(f"{path}: experiments.{name}: that name is reserved")
        experiments[name] = load_experiment(where, f"{path}: experiments.{name}")
    blocks: dict[str, Any] = {name: (experiments[name].settings, ...) for name in experiments}
    schema = create_model(
        "Profile", __base__=Settings, resources=(Resources, Resources()), **blocks
    )
    defaults = without_others(outline.model_extra)
    profiles = {
        name: validate_profile(schema, defaults, path, name, without_others(changes))
        for name, changes in outline.profiles.items()
    }
    resolved = dict(profiles[profile])
    overrides = overrides or {}
    if overrides:
        for key in overrides:
            if key.partition(".")[0] in others:
                raise InputError(f"--set {key} would have no effect, since only {only} runs")
        tree = overridden(defaults, without_others(outline.profiles[profile]), overrides)
        before, resolved = resolved, dict(validate_profile(schema, tree, "--set"))
        for key, value in flatten(overrides).items():
            if (name := key.partition(".")[0]) in experiments:
                _check_effect(key, value, before[name], resolved[name])
    resources = resolved["resources"]
    if unknown := resources.experiments.keys() - outline.experiments.keys():
        where, known = f"resources.experiments.{min(unknown)}", ", ".join(outline.experiments)
        raise InputError(f"{path}: {where}: the experiments are {known}")
    return {
        name: Task(
            name,
            profile,
            where,
            experiments[name],
            resolved[name],
            resources.for_experiment(name),
            {key: value for key, value in overrides.items() if key.startswith(f"{name}.")},
            as_written(outline, profile, name, overrides),
        )
        for name, where in paths.items()
    }


def load_task(
    name: str,
    profile: str | None = None,
    path: Path = PARAMS,
    overrides: Mapping[str, Any] | None = None,
) -> Task:
    return load_tasks(profile, name, path, overrides)[name]


def load_experiment(import_path: str, where: str) -> Experiment:
    """Imports an experiment, and watches what its code reads. A message starts with `where`."""
    watch.start()
    if is_users(package := re.split("[.:]", import_path)[0]):
        watch.count_as_project(f"{stem}{end}" for stem in stems(package) for end in ("", ".py"))
    try:
        experiment = pkgutil.resolve_name(import_path)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{where}: cannot import {import_path}: {error}") from error
    if not isinstance(experiment, Experiment):
        raise InputError(f"{where}: {import_path} is not an Experiment")
    return experiment


def _check_effect(key: str, value: Any, before: Any, after: Any) -> None:
    """Refuses a key of `--set` that the types allow, but that cannot do what was meant."""
    name, block, *rest = key.split(".")
    if block == "data" and rest and isinstance(before.data, dict):
        if rest[0] not in before.data:
            known = ", ".join(before.data)
            raise InputError(
                f"--set {key}: in params.yaml, {name}.data has only the keys [{known}]"
            )
        was = flatten(before.data).get(".".join(rest))
        if isinstance(value, str) and type(was) in (int, float):
            raise InputError(f"--set {key}: {value!r} is text, where params.yaml has a number")
    if block == "trial" and isinstance(after, Grid) and not after.adaptive:
        for axes in ("rows", "candidates"):
            if (inner := ".".join(rest)) in getattr(after, axes).tried:
                raise InputError(f"--set {key} would have no effect: set {name}.{axes}.{inner}")
