"""The gist of a run, for the terminal and for the report's first screen."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from disco_pipelines.definition.claims import NOT_RUN, OUTCOMES
from disco_pipelines.evidence.render import to_brief
from disco_pipelines.records.messages import list_failures
from disco_pipelines.records.results import REPORT, Results, Verdict
from disco_pipelines.records.tables import Line, Table

PROB_LOSS = (
    "ProbLoss is the energy score: it is low when samples are both close to the truth and "
    "honestly spread."
)


def count_verdicts(verdicts: Iterable[Verdict]) -> str:
    counts = Counter(each.verdict for each in verdicts)
    listed = "\n".join(
        f"{counts[name]:>4}  {name}" for name in (*OUTCOMES, NOT_RUN) if counts[name]
    )
    return f"Claims, by verdict:\n{listed}" if listed else "There are no claims to judge."


def featured_lines(table: Table) -> list[Line]:
    """At most two, each of which has the table's first metric."""
    first = [metric.name for metric in table.metrics[:1]]
    lines = {line.name: line for _, line in table.computed() if line.cells.keys() & first}
    chosen = [lines[name] for name in dict.fromkeys(table.featured) if name in lines]
    return (chosen or sorted(lines.values(), key=lambda line: first[0] not in line.bold))[:2]


def describe_table(results: Results) -> str:
    """An experiment's own table in brief, or nothing if it has no rows."""
    table = _own_table(results)
    return f"{results.folder.name}. {to_brief(table)}" if table else ""


def describe_run(root: Path, experiments: Sequence[str]) -> Iterator[str]:
    """Yields paragraphs: each experiment's own table, and then the ending."""
    yield from filter(None, (describe_table(Results(root / name)) for name in experiments))
    yield from describe_ending(root, experiments)


def describe_ending(root: Path, experiments: Sequence[str]) -> Iterator[str]:
    """Yields paragraphs: the verdicts, and where to look next."""
    results = {name: Results(root / name) for name in experiments}
    found = {name: each.summary.findings for name, each in results.items() if each.summary.findings}
    shown = {name: table for name in found if (table := _own_table(results[name]))}
    if idle := [name for name in found if name not in shown]:
        yield f"{', '.join(idle)}: params.yaml calls for no rows under this profile. Try `real`."
    yield from filter(None, map(_describe_failures, results.values()))
    if any(metric.name == "prob_loss" for table in shown.values() for metric in table.metrics):
        yield PROB_LOSS
    yield count_verdicts(verdict for each in found.values() for verdict in each.verdicts)
    yield (
        "disco show   prints all tables in full\n"
        "disco ui     compares the runs in MLflow (or `make ui`)\n"
        "disco audit  checks the evidence, and lists the claims\n"
        f"The report is {(root / REPORT).resolve()}"
    )


def _describe_failures(results: Results) -> str:
    sweep = results.sweep
    trials = map(results.trial, sweep.names)
    errors = {sweep.names[trial.id]: why for trial in trials if (why := sweep.error_of(trial))}
    count = f"{len(errors)} of {len(sweep.names)} trials"
    return f"{sweep.experiment}: {count} failed.\n{list_failures(errors)}" if errors else ""


def _own_table(results: Results) -> Table | None:
    findings = results.summary.findings
    table = findings.table(results.folder.name) if findings else None
    return table if table and table.computed() else None
