"""One HTML page that needs no other file: the tables, figures, verdicts, departures and cost."""

import base64
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from disco.files import write_whole
from disco_pipelines.definition.claims import NOT_RUN, VERDICTS
from disco_pipelines.evidence.audit import Audit, Audited
from disco_pipelines.evidence.case import Case
from disco_pipelines.evidence.render import to_html
from disco_pipelines.records.folders import PARAMS
from disco_pipelines.records.params import profile_changes
from disco_pipelines.records.results import REPORT

TEMPLATE = Path(__file__).with_name("report.html.jinja")


def write_report(audit: Audit, path: Path | None = None) -> Path:
    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    text = pages.from_string(TEMPLATE.read_text(encoding="utf-8")).render(
        audit=audit,
        profile=audit.profile,
        verdicts=[name for name in VERDICTS if count_verdicts(audit)[name]],
        not_run=NOT_RUN,
        sections=[_section(audit, each) for each in audit.experiments],
    )
    write_whole(path := path or audit.root / REPORT, text.encode())
    return path


def count_verdicts(audit: Audit) -> Counter[str]:
    return Counter(verdict.verdict for each in audit.experiments for verdict in each.verdicts)


def _section(audit: Audit, audited: Audited) -> dict[str, Any]:
    section = {"audited": audited, "counts": Counter(each.verdict for each in audited.verdicts)}
    if not (case := audited.case) or audited.status != "intact":
        return section | {"dataset": None}
    sweep = case.results.sweep
    params = audit.project and audit.project / PARAMS
    return section | {
        "dataset": sweep.dataset,
        "tables": list(_tables(case)),
        "figures": list(_figures(case)),
        "departures": case.findings.departures,
        "changes": profile_changes(params, sweep.profile, sweep.experiment) if params else {},
        "cost": _cost(case),
    }


def _tables(case: Case) -> Iterator[list[Markup]]:
    """Each table, with any published ones that have its columns and stand for its rows."""
    for table in (table for table in case.findings.tables if table.blocks):
        beside = case.findings.published.get(table.name, ())
        yield [Markup(to_html(each)) for each in (table, *beside)]


def _figures(case: Case) -> Iterator[tuple[str, str]]:
    for path in (case.results.root / name for name in case.results.summary.files):
        if path.suffix == ".png" and path.exists():
            yield path.stem, base64.b64encode(path.read_bytes()).decode()


def _cost(case: Case) -> dict[str, Any]:
    trials = list(map(case.results.trial, case.results.sweep.names))
    seconds = sum(trial.training_seconds * trial.workers for trial in trials)
    return {
        "trials": len(trials),
        "time": f"{seconds / 3600:,.1f} h" if seconds > 7200 else f"{seconds / 60:.1f} min",
        "memory": f"{max(trial.peak_bytes['host'] for trial in trials) / 1e9:.1f} GB",
        "hardware": ", ".join(sorted({trial.machine.hardware for trial in trials})),
        "commits": sorted({str(trial.revision) for trial in trials}),
    }
