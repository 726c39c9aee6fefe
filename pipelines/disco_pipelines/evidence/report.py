"""One HTML page that needs no other file: the summary, claims, tables, figures and cost."""

import base64
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from pydantic import BaseModel

from disco.files import write_whole
from disco_pipelines.definition.claims import NOT_RUN, OUTCOMES
from disco_pipelines.definition.imports import hash_modules
from disco_pipelines.evidence.audit import Audit, Audited
from disco_pipelines.evidence.case import Case
from disco_pipelines.evidence.effects import lay_out
from disco_pipelines.evidence.overview import PROB_LOSS, featured_lines
from disco_pipelines.evidence.render import plain_cell, to_html
from disco_pipelines.records.folders import PARAMS
from disco_pipelines.records.hashes import digest, hash_file
from disco_pipelines.records.params import profile_changes
from disco_pipelines.records.results import REPORT

STAMP = "<!-- disco-nets "
"""How the page's last line starts. The `Stamp` follows."""

_TEMPLATES = Path(__file__).parent


class Context(BaseModel):
    """What the page says of an experiment beyond its evidence, and so may differ elsewhere.

    Attributes:
        changes: For each setting that the profile changes, its value at full size and here.
    """

    remarks: list[str]
    changes: dict[str, tuple[str, str]]


class Stamp(BaseModel):
    """With this and the evidence, the audit can write the same page again.

    Attributes:
        code: The hash of the code and the templates that wrote it.
        page: That of the lines above.
        experiments: In the page's order.
    """

    code: str
    page: str
    experiments: dict[str, Context]


def write_report(audit: Audit, path: Path | None = None) -> Path:
    contexts = {each.name: _context(audit, each) for each in audit.experiments}
    page = render_report(audit, contexts)
    stamp = Stamp(code=report_code(), page=hash_page(page), experiments=contexts)
    inert = stamp.model_dump_json().replace(">", r"\u003e").replace("<", r"\u003c")
    write_whole(path := path or audit.root / REPORT, f"{page}{STAMP}{inert} -->\n".encode())
    return path


def render_report(audit: Audit, contexts: dict[str, Context]) -> str:
    audited = {each.name: each for each in audit.experiments}
    sections = [_section(audited.get(name) or Audited(name), contexts[name]) for name in contexts]
    pages = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return pages.get_template("report.html.jinja").render(
        audit=audit,
        sections=[each for each in sections if each["audited"].status != NOT_RUN],
        absent=[each["audited"].name for each in sections if each["audited"].status == NOT_RUN],
        counts=Counter(claim.verdict for each in sections for claim in each["judged"]),
        outcomes=OUTCOMES,
        lay_out=lay_out,
        prob_loss=PROB_LOSS,
    )


def report_code() -> str:
    templates = [hash_file(path) for path in sorted(_TEMPLATES.glob("*.jinja"))]
    return digest(hash_modules(write_report), templates)


def hash_page(page: str) -> str:
    """Git may change the ends of its lines."""
    return digest(page.splitlines())


def _context(audit: Audit, audited: Audited) -> Context:
    changes = {}
    if audit.project and audited.status == "intact":
        changes = profile_changes(audit.project / PARAMS, audit.profile, audited.name)
    return Context(remarks=audited.remarks, changes=changes)


def _section(audited: Audited, context: Context) -> dict[str, Any]:
    section = {"audited": audited, "context": context, "dataset": None, "judged": []}
    if not (case := audited.case) or audited.status != "intact":
        return section
    own = case.findings.table(audited.name)
    lines = featured_lines(own) if own else []
    return section | {
        "dataset": case.results.sweep.dataset,
        "metric": own.metrics[0].title if own and lines else "",
        "featured": [(line.title, plain_cell(line, own.metrics[0])) for line in lines if own],
        "judged": [each for each in audited.verdicts if each.verdict != NOT_RUN],
        "unjudged": [each for each in audited.verdicts if each.verdict == NOT_RUN],
        "tables": list(_tables(case)),
        "figures": list(_figures(case)),
        "departures": case.findings.departures,
        "cost": _cost(case),
    }


def _tables(case: Case) -> Iterator[tuple[str, list[Markup]]]:
    """Each table's caption, and the table with any published ones that stand for its rows."""
    for table in (table for table in case.findings.tables if table.blocks):
        beside = case.findings.published.get(table.name, ())
        yield table.caption, [Markup(to_html(each)) for each in (table, *beside)]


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
        "memory": f"{max(trial.peak_bytes.get('host', 0) for trial in trials) / 1e9:.1f} GB",
        "hardware": ", ".join(sorted({trial.machine.hardware for trial in trials})),
        "commits": sorted({str(trial.revision) for trial in trials}),
    }
