"""One experiment's results under audit, and what lies beside them."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from disco.errors import InputError
from disco_pipelines.definition.experiment import Experiment
from disco_pipelines.definition.reporting import Reporting, load_reporting
from disco_pipelines.evidence.findings import find, findings_code, with_plans
from disco_pipelines.evidence.splits import SPLITS
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.hashes import hash_file
from disco_pipelines.records.results import SHARED_FOLDERS, Findings, Results

UNFIT = (InputError, LookupError, ValueError, TypeError)
"""What is raised by files that do not fit each other, or the installed code."""

_OURS = re.compile(
    r"disco_pipelines\.experiments\.(toy|hand|words|tags|segmentation|tabular|labels|pose):\w+"
)


def is_ours(definition: str) -> bool:
    """Whether an import path names an experiment that comes with this package."""
    return bool(_OURS.fullmatch(definition))


@dataclass(frozen=True)
class Case:
    """Caches what several checks need.

    Attributes:
        experiment: The installed one. Without it, the audit goes by the records alone.
        data: The prepared data, if they are at hand.
        packed: Whether the results come from an archive, which withholds some files.
    """

    results: Results
    experiment: Experiment | None
    data: Path | None = None
    packed: bool = False

    @cached_property
    def reporting(self) -> Reporting:
        return load_reporting(self.experiment.reporting) if self.experiment else Reporting()

    @cached_property
    def rebuilt(self) -> Findings:
        """What the installed code makes of the per-example files."""
        results = with_plans(self.results, self.experiment) if self.experiment else self.results
        return find(results, self.reporting)

    @cached_property
    def findings(self) -> Findings:
        """The recorded ones. The first release recorded none, so then they are rebuilt."""
        if self.results.summary.findings:
            return self.results.summary.findings
        with suppress(*UNFIT):
            return self.rebuilt
        return Findings([], {}, [], [], self.reporting.restricted)

    @cached_property
    def has_same_code(self) -> bool:
        """Whether the installed code is that which planned the rows and made the tables."""
        return bool(self.experiment and self.results.summary.code == findings_code(self.experiment))

    @cached_property
    def splits(self) -> dict[str, Examples]:
        return {name: self.results.examples(f"split_{name}") for name in SPLITS}

    @cached_property
    def sealed(self) -> dict[str, str]:
        """The recorded hash of each file, by its path in the profile's folder."""
        summary = self.results.summary
        return self.results.evaluation.files | summary.evidence | summary.files

    @cached_property
    def hashes(self) -> dict[str, str]:
        """The hash of each of those files that is there, or was rightly withheld."""
        found = {}
        for name, recorded in self.sealed.items():
            if (path := self.results.root / name).is_file():
                found[name] = hash_file(path)
            elif self.packed and (self.is_restricted(name) or self._is_withheld(name)):
                found[name] = recorded
        return found

    @cached_property
    def has_own_data(self) -> bool:
        """Whether the data may be a user's. Their own `prepare` may read anything, unannounced."""
        sweep = self.results.sweep
        return not is_ours(sweep.definition) or bool(sweep.settings.get("data", {}).get("path"))

    @cached_property
    def lacks_examples(self) -> bool:
        """Whether these results were packed without their owner's data."""
        return (
            self.packed
            and self.has_own_data
            and not any(self.results.examples_folder.rglob("*.parquet"))
        )

    def is_restricted(self, name: str) -> bool:
        """Whether a file shows images that may not be passed on."""
        return PurePath(name).stem in self.findings.restricted

    def shows_own_data(self, name: str) -> bool:
        """Whether a file may show a user's examples, as all but the tables and records may."""
        results, path = self.results, self.results.root / name
        is_table = PurePath(name).parts[0] in SHARED_FOLDERS
        is_summary = path.parent == results.summary_path.parent and path != results.reads_path
        is_search = path.suffix == ".json" and path.is_relative_to(results.sweep_path.parent)
        is_record = is_summary or is_search or path == results.evaluation_path
        return self.has_own_data and not (is_table or is_record)

    def _is_withheld(self, name: str) -> bool:
        return self.lacks_examples and self.shows_own_data(name)

    def apply(self, checks: Iterable[Callable[["Case"], Iterator[str]]]) -> list[str]:
        """Everything that the checks find. One that cannot finish does not stop the others."""
        found: list[str] = []
        for check in checks:
            try:
                found.extend(check(self))
            except InputError as error:
                found.append(str(error))
            except UNFIT as error:
                found.append(f"the check of {check.__name__[1:]} cannot finish: {error!r}")
        return list(dict.fromkeys(found))
