"""`disco audit`: whether a profile's results are intact and current, and which claims hold."""

import os
from collections.abc import Iterable, Iterator
from contextlib import chdir, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from disco.errors import InputError
from disco.files import write_whole
from disco_pipelines.definition.claims import NOT_RUN
from disco_pipelines.definition.experiment import Experiment
from disco_pipelines.definition.reporting import load_reporting
from disco_pipelines.definition.tasks import load_experiment, load_task
from disco_pipelines.definition.trial import training_code
from disco_pipelines.evidence.checks import (
    MISMATCH,
    OF_CODE,
    OF_EXAMPLES,
    OF_RECORDS,
    Evidence,
    is_ours,
)
from disco_pipelines.evidence.migrations import evidence_class
from disco_pipelines.evidence.splits import shared_content
from disco_pipelines.records.documents import digest, hash_file
from disco_pipelines.records.params import (
    as_written,
    choose_profile,
    describe_overrides,
    read_outline,
)
from disco_pipelines.records.project import PARAMS
from disco_pipelines.records.results import Results, Verdict, files_in, refuse_odd_files
from disco_pipelines.records.settings import flatten
from disco_pipelines.reuse import reads
from disco_pipelines.sources import hash_again

PACKED = "PACKED.txt"
"""The file among an archive's results that says what was withheld."""

_MOST_REMARKS = 5
_PARTS = ("search", "examples", "summary")


@dataclass
class ExperimentAudit:
    """The audit of one experiment. Problems mean damage, and remarks do not.

    Attributes:
        evidence: None if it has no results, or if their records cannot be read.
        hashes: Its part of the digest: the hash of each file.
        stale: Whether the project's code, files or libraries have changed since. A remark says how.
    """

    name: str
    evidence: Evidence | None = None
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)
    stale: bool = False

    @property
    def status(self) -> str:
        if self.problems:
            return "damaged"
        return "intact" if self.evidence and self.evidence.results.sweep.rows else NOT_RUN

    def add_problems(self, problems: list[str]) -> None:
        """Adds any problems, and then withdraws the verdicts, which need intact evidence."""
        self.problems += problems
        if problems:
            why = "The evidence is not intact."
            self.verdicts = [
                replace(verdict, verdict=NOT_RUN, finding=why, effects=(), cause="")
                for verdict in self.verdicts
            ]


@dataclass(frozen=True)
class Audit:
    """The audit of a profile's results. `project` is the folder with `params.yaml`, if any."""

    root: Path
    profile: str
    project: Path | None
    experiments: list[ExperimentAudit]
    problems: list[str]
    remarks: list[str] = field(default_factory=list)

    @property
    def intact(self) -> bool:
        return not self.problems and not any(audited.problems for audited in self.experiments)

    @property
    def digest(self) -> str:
        """A hash of all the evidence, which does not depend on where it lies."""
        return digest({a.name: a.hashes for a in self.experiments if a.hashes})

    @property
    def evidence(self) -> list[Evidence]:
        return [audited.evidence for audited in self.experiments if audited.evidence]


def audit(root: Path, data: Path | None = None, *, trust: bool = False) -> Audit:
    """Audits a profile's results.

    Args:
        root: The profile's folder.
        data: Its prepared data, if the project does not have them.
        trust: Whether to import any experiment that the results name, and not only our own.
    """
    results, folder = find_results(root), Path(os.path.abspath(root)).name  # noqa: PTH100
    profile = _recorded_profile(results.values())
    project = project_of(root) if profile else None
    params = project / PARAMS if project else None
    listed = read_outline(params).experiments if params else {}
    data = data or (project / "data" / str(profile) if project else None)
    experiments = [
        _audit_one(results[name], params, data, trust=trust)
        if name in results
        else _not_run(name, _installed(listed[name], trust=trust))
        for name in dict.fromkeys([*listed, *results])
    ]
    problems = list(_stray_tables(root, experiments))
    if project and profile != folder:
        problems.append(f"{root} holds the results of the profile {profile}")
    return Audit(root, profile or folder, project, experiments, problems)


def find_results(root: Path) -> dict[str, Results]:
    """Returns each experiment's results in a profile's folder, such as `results/quick`."""
    refuse_odd_files(root)
    results = {
        path.name: Results(path)
        for path in sorted(root.glob("[!.]*"))
        if path.name != "figures" and any(files_in(path / part) for part in _PARTS)
    }
    if not any(own.sweep_path.exists() or own.summary_path.exists() for own in results.values()):
        raise InputError(f"{root} holds no results. Name a folder such as results/quick.")
    return results


def project_of(root: Path) -> Path | None:
    """Returns the folder with `params.yaml` whose `results/` has this profile's folder, if any."""
    # By its path as it is written, since `results` may be a link to another disk.
    results = Path(os.path.abspath(root)).parent  # noqa: PTH100
    in_project = results.name == "results" and (results.parent / PARAMS).is_file()
    return results.parent if in_project else None


def open_evidence(results: Results, data: Path | None = None, *, trust: bool = False) -> Evidence:
    """Finds the code for an experiment's results, and its data in the profile's folder `data`."""
    own_data = data and data / results.folder.name
    if own_data and not (own_data / "dataset.json").exists():
        own_data = None
    experiment = _installed(results.sweep.definition, trust=trust)
    return evidence_class(results)(results, experiment, own_data, (results.root / PACKED).exists())


def export(audit: Audit, folder: Path) -> None:
    """Writes the stored predictions of those experiments that have a text format for them."""
    for evidence in audit.evidence:
        results = evidence.results
        extras = [path.stem for path in sorted(results.examples_folder.glob("*.parquet"))]
        for name in (*(row.name for row in results.sweep.rows), *extras):
            examples = results.shown(name)
            texts = evidence.reporting.export(examples) if examples else {}
            for ending, text in texts.items():
                path = folder / results.folder.name / f"{name}{ending}"
                if not path.resolve().is_relative_to(folder.resolve()):
                    raise InputError(f"{path} would lie outside {folder}")
                write_whole(path, text.encode())


def stale_inputs(results: Results, project: Path) -> list[str]:
    """Says which of the code, files, libraries and raw data behind the results have changed."""
    then, sources = results.reads, results.sweep.dataset.sources
    with chdir(project):
        changed = [key for key in reads.changes(then) if not key.startswith("unknown ")]
        changed += [f"data {n}" for n, sha in sources.items() if hash_again(n) not in (None, sha)]
        if not changed:
            return []
        changed.sort(key=lambda key: key.startswith(("library ", "module disco")))  # Ours last.
        return [f"the results are older than their inputs: {reads.describe(changed, then)}"]


def stale_settings(evidence: Evidence, params: Path) -> tuple[list[str], list[str]]:
    """Returns how `params.yaml` differs from the results' settings, as problems and as remarks."""
    sweep = evidence.results.sweep
    if read_outline(params).experiments.get(sweep.experiment) != sweep.definition:
        return [f"{PARAMS} no longer has this experiment, {sweep.definition}"], []
    then, now = _settings_then_and_now(evidence, params)
    ignored, changes, remarks = evidence.ignored_settings(params), [], []
    for key in sorted(key for key in now | then if now.get(key) != then.get(key)):
        if key in ignored and then.get(key) is None:
            remarks.append(
                f"the profile sets {key} to {now[key]}, which the release that made these results "
                "ignored"
            )
        else:
            changes.append(f"{key} was {then.get(key)} and is {now.get(key)}")
    problem = f"the results are older than their settings in params.yaml: {'; '.join(changes[:3])}"
    return ([problem] if changes else []), remarks


def _settings_then_and_now(
    evidence: Evidence, params: Path
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns both by dotted key: as the experiment reads them, or without its code as written."""
    sweep = evidence.results.sweep
    then = flatten(sweep.settings)
    if evidence.experiment:
        task = load_task(sweep.experiment, sweep.profile, params, sweep.overrides)
        with suppress(*MISMATCH):
            then = flatten(evidence.settings.model_dump())
        return then, flatten(task.settings.model_dump())
    if sweep.written is None:
        return {}, {}
    outline = read_outline(params)
    profile = choose_profile(outline, params, sweep.profile, None)
    now = flatten(as_written(outline, profile, sweep.experiment, sweep.overrides))
    # A key that now spells out the value that it had anyway has not changed.
    same = {key: now[key] for key in now.keys() & then if _is_read_as(now[key], then[key])}
    written = flatten(sweep.written)
    return {k: v if v == now.get(k) else then.get(k, v) for k, v in written.items()} | same, now


def _is_read_as(written: Any, read: Any) -> bool:
    """Whether validation may turn one into the other. A grid makes a sorted list of its values."""
    with suppress(TypeError):
        return read in (written, sorted(set(written if isinstance(written, list) else [written])))
    return read == written


def _recorded_profile(all_results: Iterable[Results]) -> str | None:
    for results in all_results:
        with suppress(InputError):  # The experiment's own audit reports that.
            return results.sweep.profile
    return None


def _installed(definition: str, *, trust: bool) -> Experiment | None:
    """Imports an experiment if it is ours or trusted. Whoever wrote the results chose its path."""
    if trust or is_ours(definition):
        with suppress(InputError):
            return load_experiment(definition, "")
    return None


def _not_run(name: str, experiment: Experiment | None) -> ExperimentAudit:
    claims = load_reporting(experiment.reporting).all_claims if experiment else []
    reason = "The experiment has no results here."
    return ExperimentAudit(name, verdicts=[claim.unjudged(reason) for claim in claims])


def _audit_one(
    results: Results, params: Path | None, data: Path | None, *, trust: bool
) -> ExperimentAudit:
    name, summary = results.folder.name, results.summary_path
    try:
        _ = results.sweep, results.evaluation, results.summary
    except InputError as error:
        return ExperimentAudit(name, problems=[str(error)])
    evidence = open_evidence(results, data, trust=trust)
    hashes = evidence.hashes | {results.name_of(summary): hash_file(summary)}
    audited = ExperimentAudit(name, evidence, hashes=hashes)
    audited.verdicts += evidence.findings.verdicts
    problems, by_code = evidence.check(OF_RECORDS), []
    if not evidence.lacks_examples:
        problems += evidence.check(OF_EXAMPLES)
        by_code = evidence.check(OF_CODE) if evidence.experiment else []
    if evidence.has_same_code:
        problems, by_code = problems + by_code, []
    changed_settings, ignored = stale_settings(evidence, params) if params else ([], [])
    audited.add_problems([*dict.fromkeys(problems), *changed_settings])
    if audited.status == "intact":
        changed = stale_inputs(results, params.parent) if params else []
        audited.stale = bool(changed)
        audited.remarks = [*changed, *_remarks_on_run(evidence), *ignored]
        audited.remarks += _remarks_on_code(evidence, by_code)
    return audited


def _remarks_on_run(evidence: Evidence) -> Iterator[str]:
    if evidence.lacks_examples:
        yield (
            "its owner withheld the examples and weights. So the tables were checked "
            "against their records, but NOT recomputed, and the splits were NOT compared"
        )
    else:
        yield from shared_content(evidence.splits)
    sweep, trials = evidence.results.sweep, evidence.results.trials()
    if failed := sum(bool(sweep.error_of(trial)) for trial in trials):
        yield f"{failed} of {len(trials)} trials failed"
    if dirty := sum(bool(trial.revision.dirty) for trial in trials):
        yield f"{dirty} of {len(trials)} trials ran with uncommitted changes"
    unequal = (pair for verdict in evidence.findings.verdicts for pair in verdict.unequal)
    for pair in list(dict.fromkeys(unequal))[:_MOST_REMARKS]:
        yield f"a claim compares unequal budgets: {pair}"
    if sweep.overrides:
        yield f"params.yaml was overridden by {describe_overrides(sweep.overrides)}"
    if sweep.kept:
        yield (
            f"{len(sweep.kept)} of {len(trials)} trials were kept by resources.keep_trials, "
            "although other code or another torch trained them"
        )
    if added := {f"{k}={v}" for values in sweep.added.values() for k, v in values.items()}:
        yield f"kept trials predate some settings, and count as having {', '.join(sorted(added))}"


def _remarks_on_code(evidence: Evidence, differences: list[str]) -> Iterator[str]:
    if not evidence.experiment:
        yield (
            "the experiment's code was not loaded, so the audit went by the records alone. "
            "--trust imports it, if it is there"
        )
        return
    if not evidence.has_same_code:
        yield "other code made the tables, so they were checked against their own records"
    yield from (f"by the installed code, {text}" for text in differences[:_MOST_REMARKS])
    if more := differences[_MOST_REMARKS:]:
        yield f"the installed code finds {len(more)} more such differences"
    with suppress(*MISMATCH):  # The check of the plan has then said so.
        installed = {training_code(t).sha256 for row in evidence.plan for t in row.candidates}
        if any(trial.identity.code not in installed for trial in evidence.results.trials()):
            yield "the installed code is not the code that trained these models"


def _stray_tables(root: Path, experiments: list[ExperimentAudit]) -> Iterator[str]:
    """Names the tables that no experiment has recorded, unless some records are unreadable."""
    if all(audited.evidence or not audited.problems for audited in experiments):
        known = {name for audited in experiments for name in audited.hashes}
        for path in files_in(root / "tables"):
            if f"tables/{path.name}" not in known:
                yield f"tables/{path.name} has no evidence behind it"
