"""`disco audit`: whether a profile's results can be trusted, and which claims they bear out."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from disco.errors import InputError
from disco.files import write_whole
from disco_pipelines.definition.claims import NOT_RUN
from disco_pipelines.definition.experiment import Experiment
from disco_pipelines.definition.reporting import load_reporting
from disco_pipelines.definition.tasks import load_experiment
from disco_pipelines.definition.trial import training_code
from disco_pipelines.evidence.case import UNFIT, Case, is_ours
from disco_pipelines.evidence.checks import OF_EXAMPLES, OF_RECORDS
from disco_pipelines.evidence.code_checks import OF_CODE
from disco_pipelines.evidence.findings import recorded_settings
from disco_pipelines.evidence.splits import shared_content
from disco_pipelines.evidence.staleness import stale_inputs, stale_settings
from disco_pipelines.records.folders import PARAMS
from disco_pipelines.records.hashes import digest, hash_file
from disco_pipelines.records.params import (
    describe_overrides,
    read_outline,
)
from disco_pipelines.records.results import Results, Verdict, files_in, refuse_odd_files

PACKED = "PACKED.txt"
"""In the results of an archive, it says what was withheld."""

_MOST_REMARKS = 5
_PARTS = ("search", "examples", "summary")


@dataclass
class Audited:
    """The audit of one experiment. Problems mean damage, and remarks do not.

    Attributes:
        stale: Whether the project's code, files or libraries have changed since. A remark says how.
    """

    name: str
    case: Case | None = None
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)
    stale: bool = False

    @property
    def status(self) -> str:
        if self.problems:
            return "damaged"
        return "intact" if self.case and self.case.results.sweep.rows else NOT_RUN

    def add_problems(self, problems: list[str]) -> None:
        """Damaged evidence supports no verdict."""
        self.problems += problems
        if problems:
            self.verdicts = [
                replace(
                    each,
                    verdict=NOT_RUN,
                    finding="The evidence is not intact.",
                    effects=(),
                    cause="",
                )
                for each in self.verdicts
            ]


@dataclass(frozen=True)
class Audit:
    """The audit of a profile's results. `project` is the folder with `params.yaml`, if any."""

    root: Path
    profile: str
    project: Path | None
    experiments: list[Audited]
    problems: list[str]
    remarks: list[str] = field(default_factory=list)

    @property
    def intact(self) -> bool:
        return not self.problems and not any(each.problems for each in self.experiments)

    @property
    def digest(self) -> str:
        """A hash of all the evidence, which does not depend on where it lies."""
        return digest({each.name: each.hashes for each in self.experiments if each.hashes})

    def cases(self) -> list[Case]:
        return [each.case for each in self.experiments if each.case]


def find_results(root: Path) -> dict[str, Results]:
    """Each experiment's results in a profile's folder, such as `results/quick`."""
    refuse_odd_files(root)
    names = [
        path.name
        for path in sorted(root.glob("[!.]*"))
        if path.name != "figures" and any(files_in(path / part) for part in _PARTS)
    ]
    found = {name: Results(root / name) for name in names}
    if not any(each.sweep_path.exists() or each.summary_path.exists() for each in found.values()):
        raise InputError(f"{root} holds no results. Name a folder such as results/quick.")
    return found


def project_of(root: Path) -> Path | None:
    """The folder with `params.yaml` whose `results/` has this profile's folder, if any."""
    # By its path as it is written, since `results` may be a link to another disk.
    results = Path(os.path.abspath(root)).parent  # noqa: PTH100
    in_project = results.name == "results" and (results.parent / PARAMS).is_file()
    return results.parent if in_project else None


def open_case(results: Results, data: Path | None = None, *, trust: bool = False) -> Case:
    """`data` is the profile's folder of prepared data."""
    packed = (results.root / PACKED).exists()
    own = data and data / results.folder.name
    own = own if own and (own / "dataset.json").exists() else None
    return Case(results, _installed(results.sweep.definition, trust=trust), own, packed)


def audit(root: Path, data: Path | None = None, *, trust: bool = False) -> Audit:
    """Audits a profile's results.

    Args:
        root: The profile's folder.
        data: Its prepared data, if the project does not have them.
        trust: Whether to import any experiment that the results name, and not only our own.
    """
    found, folder = find_results(root), Path(os.path.abspath(root)).name  # noqa: PTH100
    profile = next(_profiles(found.values()), None)
    project = project_of(root) if profile else None
    params = project / PARAMS if project else None
    listed, audited = read_outline(params).experiments if params else {}, []
    data = data or (project / "data" / str(profile) if project else None)
    for name in dict.fromkeys([*listed, *found]):
        if name in found:
            audited.append(_audit_one(found[name], params, data, trust=trust))
        else:
            audited.append(_not_run(name, _installed(listed[name], trust=trust)))
    problems = list(_strays(root, audited))
    if project and profile != folder:
        problems.append(f"{root} holds the results of the profile {profile}")
    return Audit(root, profile or folder, project, audited, problems)


def export(audit: Audit, folder: Path) -> None:
    """Writes the stored predictions of those experiments that have a text format for them."""
    for case in audit.cases():
        results = case.results
        names = [path.stem for path in sorted(results.examples_folder.glob("*.parquet"))]
        for name in (*(row.name for row in results.sweep.rows), *names):
            examples = results.shown(name)
            for end, text in (case.reporting.export(examples) if examples else {}).items():
                path = folder / results.folder.name / f"{name}{end}"
                if not path.resolve().is_relative_to(folder.resolve()):
                    raise InputError(f"{path} would lie outside {folder}")
                write_whole(path, text.encode())


def _profiles(found: Iterable[Results]) -> Iterator[str]:
    for results in found:
        with suppress(InputError):  # Its own audit says so.
            yield results.sweep.profile


def _installed(definition: str, *, trust: bool) -> Experiment | None:
    """Importing a module runs it, and whoever wrote the results chose this one."""
    if trust or is_ours(definition):
        with suppress(InputError):
            return load_experiment(definition, "")
    return None


def _not_run(name: str, experiment: Experiment | None) -> Audited:
    claims = load_reporting(experiment.reporting).all_claims if experiment else []
    reason = "The experiment has no results here."
    return Audited(name, verdicts=[claim.unjudged(reason) for claim in claims])


def _audit_one(results: Results, params: Path | None, data: Path | None, *, trust: bool) -> Audited:
    name = results.folder.name
    try:
        _ = results.sweep, results.evaluation, results.summary
    except InputError as error:
        return Audited(name, problems=[str(error)])
    case = open_case(results, data, trust=trust)
    hashes = case.hashes | {results.name_of(results.summary_path): hash_file(results.summary_path)}
    problems, by_code = case.apply(OF_RECORDS), []
    if not case.lacks_examples:
        problems = list(dict.fromkeys(problems + case.apply(OF_EXAMPLES)))
        by_code = case.apply(OF_CODE) if case.experiment else []
    if case.has_same_code:
        problems, by_code = list(dict.fromkeys(problems + by_code)), []
    stale, ignored = stale_settings(case, params) if params else ([], [])
    audited = Audited(name, case, [], [], list(case.findings.verdicts), hashes)
    audited.add_problems(problems + stale)
    if audited.status == "intact":
        changed = stale_inputs(results, params.parent) if params else []
        audited.stale = bool(changed)
        audited.remarks = [*changed, *_about_the_run(case), *ignored]
        audited.remarks += _about_the_code(case, by_code)
    return audited


def _about_the_run(case: Case) -> Iterator[str]:
    if case.lacks_examples:
        yield (
            "its owner withheld the examples and weights. So the tables were checked "
            "against their records, but NOT recomputed, and the splits were NOT compared"
        )
    else:
        yield from shared_content(case.splits)
    sweep = case.results.sweep
    trials = list(map(case.results.trial, sweep.names))
    if failed := sum(bool(sweep.error_of(trial)) for trial in trials):
        yield f"{failed} of {len(trials)} trials failed"
    if dirty := sum(bool(trial.revision.dirty) for trial in trials):
        yield f"{dirty} of {len(trials)} trials ran with uncommitted changes"
    unequal = {each: None for verdict in case.findings.verdicts for each in verdict.unequal}
    yield from (
        f"a claim compares unequal budgets: {each}" for each in list(unequal)[:_MOST_REMARKS]
    )
    if sweep.overrides:
        yield f"params.yaml was overridden by {describe_overrides(sweep.overrides)}"
    if sweep.kept:
        yield (
            f"{len(sweep.kept)} of {len(trials)} trials were kept by resources.keep_trials, "
            "although other code or another torch trained them"
        )
    if added := {f"{k}={value}" for each in sweep.added.values() for k, value in each.items()}:
        yield f"kept trials predate some settings, and count as having {', '.join(sorted(added))}"


def _about_the_code(case: Case, found: list[str]) -> Iterator[str]:
    if not case.experiment:
        yield (
            "the experiment's code was not loaded, so the audit went by the records alone. "
            "--trust imports it, if it is there"
        )
        return
    if not case.has_same_code:
        yield "other code made the tables, so they were checked against their own records"
    yield from (f"by the installed code, {each}" for each in found[:_MOST_REMARKS])
    if more := found[_MOST_REMARKS:]:
        yield f"the installed code finds {len(more)} more such differences"
    with suppress(*UNFIT):  # The check of the plan has then said so.
        rows = case.experiment.planned_rows(recorded_settings(case.results, case.experiment))
        installed = {training_code(each).sha256 for row in rows for each in row.candidates}
        if {
            case.results.trial(each).identity.code for each in case.results.sweep.names
        } - installed:
            yield "the installed code is not the code that trained these models"


def _strays(root: Path, audited: list[Audited]) -> Iterator[str]:
    if all(each.case or not each.problems for each in audited):
        known = {name for each in audited for name in each.hashes}
        for path in files_in(root / "tables"):
            if f"tables/{path.name}" not in known:
                yield f"tables/{path.name} has no evidence behind it"
