"""`disco audit`: whether a profile's results can be trusted, and which claims they bear out."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from disco.errors import InputError
from disco.files import write_whole
from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.engine.job import training_code
from disco_pipelines.engine.params import Params, load_experiment, read_params
from disco_pipelines.engine.project import PARAMS
from disco_pipelines.engine.records import Sweep
from disco_pipelines.engine.schema import digest, hash_file
from disco_pipelines.evidence.checks import Case, find_problems
from disco_pipelines.evidence.claims import NOT_RUN, Claim, Verdict
from disco_pipelines.evidence.reporting import load_reporting
from disco_pipelines.evidence.results import Results, files_in
from disco_pipelines.evidence.splits import shared_content

PACKED = "PACKED.txt"
"""In the results of an archive, it says what was withheld."""

_PARTS = ("search", "examples", "summary")


@dataclass
class Audited:
    """One experiment. Remarks are worth knowing, but leave the evidence intact."""

    name: str
    case: Case | None = None
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)

    @property
    def status(self) -> str:
        if self.problems:
            return "damaged"
        return "intact" if self.case and self.case.results.sweep.rows else NOT_RUN


@dataclass(frozen=True)
class Audit:
    """`project` is the folder that holds `results/` and `params.yaml`, if there is one."""

    root: Path
    profile: str
    project: Path | None
    experiments: list[Audited]
    problems: list[str]

    @property
    def intact(self) -> bool:
        return not self.problems and not any(each.problems for each in self.experiments)

    @property
    def digest(self) -> str:
        """Of the evidence's content, wherever it lies."""
        return digest({each.name: each.hashes for each in self.experiments if each.hashes})

    def cases(self) -> list[Case]:
        return [each.case for each in self.experiments if each.case]


def audit(root: Path) -> Audit:
    """`root` is a profile's folder, such as `results/quick`."""
    names = [
        path.name
        for path in sorted(root.glob("[!.]*"))
        if path.name != "figures" and any(files_in(path / part) for part in _PARTS)
    ]
    found = {name: Results(root / name) for name in names}
    if not any(each.sweep_path.exists() or each.summary_path.exists() for each in found.values()):
        raise InputError(f"{root} holds no results. Name a folder such as results/quick.")
    # By its path as it is written, since `results` may be a link to another disk.
    place = Path(os.path.abspath(root))  # noqa: PTH100
    project = place.parent.parent
    in_project = place.parent.name == "results" and (project / PARAMS).is_file()
    profile = next(_profiles(found.values()), None)
    params = read_params(project / PARAMS, profile) if in_project and profile else None
    audited = []
    for name in dict.fromkeys([*(params.experiments if params else ()), *names]):
        if name in found:
            audited.append(_audit_one(found[name], params, project))
        elif params:
            reason = "The experiment has no results here."
            verdicts = [claim.unjudged(reason) for claim in _claims(params.experiments[name])]
            audited.append(Audited(name, verdicts=verdicts))
    problems = list(_strays(root, audited))
    if params and profile != place.name:
        problems.append(f"{root} holds the results of the profile {profile}")
    return Audit(root, profile or place.name, project if params else None, audited, problems)


def export(audit: Audit, folder: Path) -> None:
    """The stored predictions, of the experiments that have a format for exchanging them."""
    for case in audit.cases():
        results = case.results
        names = [path.stem for path in sorted(results.examples_folder.glob("*.parquet"))]
        for name in (*(row.name for row in results.sweep.rows), *names):
            examples = results.shown(name)
            for end, text in (case.reporting.export(examples) if examples else {}).items():
                write_whole(folder / results.folder.name / f"{name}{end}", text.encode())


def _profiles(found: Iterable[Results]) -> Iterator[str]:
    for results in found:
        with suppress(InputError):  # Its own audit says so.
            yield results.sweep.profile


def _audit_one(results: Results, params: Params | None, project: Path) -> Audited:
    name = results.folder.name
    try:
        sweep, _, _ = results.sweep, results.evaluation, results.summary
        experiment = load_experiment(sweep.definition, str(results.sweep_path))
    except InputError as error:
        return Audited(name, problems=[str(error)])
    settings = params and params.settings.get(name)
    data = project / "data" / sweep.profile / name
    case = Case(
        results,
        experiment,
        settings.model_dump(mode="json") if settings else None,
        data if params and (data / "dataset.json").exists() else None,
        packed=(results.root / PACKED).exists(),
    )
    hashes = case.hashes | {results.name_of(results.summary_path): hash_file(results.summary_path)}
    audited, claims = (
        Audited(name, case, find_problems(case), hashes=hashes),
        _claims(case.experiment),
    )
    if params and params.definitions.get(name) != sweep.definition:
        audited.problems.append(f"{PARAMS} no longer has this experiment, {sweep.definition}")
    if audited.problems:
        audited.verdicts = [claim.unjudged("The evidence is not intact.") for claim in claims]
    else:
        audited.remarks = list(_remarks(case, sweep)) if sweep.rows else []
        audited.verdicts = [claim.judge(results, case.tables) for claim in claims]
    return audited


def _claims(experiment: Experiment) -> list[Claim]:
    reporting = load_reporting(experiment)
    return [*reporting.claims, *(claim for each in reporting.published for claim in each.claims())]


def _remarks(case: Case, sweep: Sweep) -> Iterator[str]:
    yield from shared_content(case.splits)
    if not case.has_same_code:
        yield "other code made the tables, so only their means and errors were rebuilt"
    trials = list(map(case.results.trial, sweep.names))
    if failed := sum(trial.status == "failed" for trial in trials):
        yield f"{failed} of {len(trials)} trials failed"
    if dirty := sum(bool(trial.revision.dirty) for trial in trials):
        yield f"{dirty} of {len(trials)} trials ran with uncommitted changes"
    settings = case.experiment.settings.model_validate_json(json.dumps(sweep.settings))
    kinds = {type(row.candidates[0]) for row in case.experiment.rows(settings)}
    if {trial.identity.code for trial in trials} - set(map(training_code, kinds)):
        yield "the installed code is not the code that trained these models"


def _strays(root: Path, audited: list[Audited]) -> Iterator[str]:
    if all(each.case or not each.problems for each in audited):
        known = {name for each in audited for name in each.hashes}
        for path in files_in(root / "tables"):
            if f"tables/{path.name}" not in known:
                yield f"tables/{path.name} has no evidence behind it"
