"""The report: one self-contained HTML page of an audit, and the check that it was not edited."""

import base64
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Template
from markupsafe import Markup
from pydantic import BaseModel, ValidationError

from disco.files import read_text, write_whole
from disco_pipelines.definition.claims import NOT_RUN, OUTCOMES
from disco_pipelines.evidence.audit import Audit, ExperimentAudit
from disco_pipelines.evidence.render import PROB_LOSS, format_cell, to_html
from disco_pipelines.records.documents import digest, hash_file
from disco_pipelines.records.messages import duration
from disco_pipelines.records.params import profile_changes
from disco_pipelines.records.project import PARAMS
from disco_pipelines.records.results import REPORT, Effect, Results
from disco_pipelines.records.tables import Line, Table
from disco_pipelines.reuse.imports import hash_modules

STAMP = "<!-- disco-nets "
"""How the page's last line starts. The `Stamp` follows."""

_TEMPLATE = Path(__file__).with_name("report.html.jinja")
_CELL = re.compile(r"-?\d+(?:\.\d+)? ± \d+(?:\.\d+)?")
_DAMAGED = 'damaged">The evidence is NOT intact'
_FIX = "`disco stage report` writes it again"
_MARGIN = 4


class Context(BaseModel):
    """What the page says of an experiment that depends on the project, and not on the evidence.

    Attributes:
        changes: For each setting that the profile changes, its value at full size and here.
    """

    remarks: list[str]
    changes: dict[str, tuple[str, str]]


class Stamp(BaseModel):
    """The page's last line. With this and the evidence, the audit can write the same page again.

    Attributes:
        code: The hash of the code and the template that wrote it.
        page: The hash of the lines above.
        experiments: In the page's order.
    """

    code: str
    page: str
    experiments: dict[str, Context]


def write_report(audit: Audit, path: Path | None = None) -> None:
    """Writes the page, by default into the audited folder."""
    contexts = {}
    for audited in audit.experiments:
        contexts[audited.name] = context = Context(remarks=audited.remarks, changes={})
        if audit.project and audited.status == "intact":
            context.changes = profile_changes(audit.project / PARAMS, audit.profile, audited.name)
    page = _render(audit, contexts)
    stamp = Stamp(code=report_code(), page=hash_page(page), experiments=contexts)
    escaped = stamp.model_dump_json().replace(">", r"\u003e").replace("<", r"\u003c")
    write_whole(path or audit.root / REPORT, f"{page}{STAMP}{escaped} -->\n".encode())


def report_code() -> str:
    """Returns the hash of the code and the template that write the page."""
    return digest(hash_modules(write_report), hash_file(_TEMPLATE))


def hash_page(page: str) -> str:
    """Hashes its lines without their endings, which Git may change."""
    return digest(page.splitlines())


def _render(audit: Audit, contexts: dict[str, Context]) -> str:
    by_name = {audited.name: audited for audited in audit.experiments}
    experiments = [by_name.get(name) or ExperimentAudit(name) for name in contexts]
    sections = [_section(a, contexts[a.name]) for a in experiments if a.status != NOT_RUN]
    template = Template(
        read_text(_TEMPLATE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return template.render(
        audit=audit,
        sections=sections,
        absent=[audited.name for audited in experiments if audited.status == NOT_RUN],
        counts=Counter(claim.verdict for section in sections for claim in section["judged"]),
        outcomes=OUTCOMES,
        lay_out=lay_out,
        prob_loss=PROB_LOSS,
    )


def _section(audited: ExperimentAudit, context: Context) -> dict[str, Any]:
    """Returns what the template shows of one experiment."""
    section = {"audited": audited, "context": context, "dataset": None, "judged": []}
    if not audited.evidence or audited.status != "intact":
        return section
    results, findings = audited.evidence.results, audited.evidence.findings
    main = findings.table(audited.name)
    lines = featured_lines(main) if main else []
    tables = [[t, *findings.published.get(t.name, ())] for t in findings.tables if t.blocks]
    figures = [results.root / name for name in results.summary.files if name.endswith(".png")]
    return section | {
        "dataset": results.sweep.dataset,
        "metric": main.metrics[0].title if main and lines else "",
        "featured": [(line.title, format_cell(line, main.metrics[0])) for line in lines if main],
        "judged": [verdict for verdict in audited.verdicts if verdict.verdict != NOT_RUN],
        "unjudged": [verdict for verdict in audited.verdicts if verdict.verdict == NOT_RUN],
        "tables": [(group[0].caption, [Markup(to_html(t)) for t in group]) for group in tables],
        "figures": [
            (p.stem, base64.b64encode(p.read_bytes()).decode()) for p in figures if p.exists()
        ],
        "departures": findings.departures,
        "cost": _cost(results),
    }


def featured_lines(table: Table) -> list[Line]:
    """Returns the two lines at most whose first metric the page's summary quotes."""
    if not table.metrics:
        return []
    metric = table.metrics[0].name
    lines = {line.name: line for _, line in table.computed() if metric in line.cells}
    chosen = [lines[name] for name in dict.fromkeys(table.featured) if name in lines]
    return (chosen or sorted(lines.values(), key=lambda line: metric not in line.bold))[:2]


def _cost(results: Results) -> dict[str, Any]:
    trials = results.trials()
    return {
        "trials": len(trials),
        "time": duration(sum(trial.training_seconds * trial.workers for trial in trials)),
        "memory": f"{max(trial.peak_bytes.get('host', 0) for trial in trials) / 1e9:.1f} GB",
        "hardware": ", ".join(sorted({trial.machine.hardware for trial in trials})),
        "commits": sorted({str(trial.revision) for trial in trials}),
    }


@dataclass(frozen=True)
class Bar:
    """An effect in the plot of its claim. Positions are in per cent of the plot's width.

    Attributes:
        at: The position of its value, unless that is NaN.
        holds: The stretch in which the claim holds.
    """

    name: str
    text: str
    at: float | None
    interval: tuple[float, float] | None
    holds: tuple[float, float]
    zero: float


def lay_out(effects: Sequence[Effect]) -> list[Bar]:
    """Puts a claim's effects on one axis, which includes zero and every finite value and bound."""
    numbers = (x for e in effects for x in (e.value, *(e.interval or ()), e.above, e.below))
    finite = [0, *(x for x in numbers if x is not None and math.isfinite(x))]
    low, span = min(finite), max(finite) - min(finite) or 1

    def position(value: float) -> float:
        return round(min(98, max(2, _MARGIN + (100 - 2 * _MARGIN) * (value - low) / span)), 1)

    def bar(effect: Effect) -> Bar:
        text, ends = f"{effect.value:+z.3g}".replace("inf", "∞"), None
        if effect.interval and all(map(math.isfinite, effect.interval)):
            text += " ({:+z.3g} to {:+z.3g})".format(*effect.interval)
            ends = position(effect.interval[0]), position(effect.interval[1])
        holds = (
            0 if effect.above is None else position(effect.above),
            100 if effect.below is None else position(effect.below),
        )
        at = None if math.isnan(effect.value) else position(effect.value)
        return Bar(effect.name, text, at, ends, holds, position(0))

    return list(map(bar, effects))


def check_report(audit: Audit) -> None:
    """Checks any report in the folder against intact evidence, and adds its findings to `audit`."""
    if not audit.intact or not (audit.root / REPORT).exists():
        return
    page, stamp = _split((audit.root / REPORT).read_text(encoding="utf-8", errors="replace"))
    # After a checkout, say. Such a page cites a digest that `--expect` refuses, or admits damage.
    outdated = audit.digest not in page or _DAMAGED in page
    if outdated and (not stamp or hash_page(page) == stamp.page):
        audit.remarks.append(f"{REPORT} is OUTDATED, and is not about these results: {_FIX}")
    elif not _is_unedited(audit, page, stamp):
        audit.problems.append(f"{REPORT} has changed since it was made: {_FIX}")
    elif not stamp or not _is_of_this_code(audit, stamp):
        audit.problems.extend(_missing_cells(audit, page))
        audit.remarks.append(f"other code wrote {REPORT}, so only its tables were compared")


def _split(text: str) -> tuple[str, Stamp | None]:
    page, _, last = text.rpartition(STAMP)
    try:
        return page, Stamp.model_validate_json(last.rstrip().removesuffix("-->"))
    except ValidationError:
        return text, None


def _is_of_this_code(audit: Audit, stamp: Stamp) -> bool:
    """Whether the stamp or the records say that this code wrote it. A stamp is easily edited."""
    recorded = {evidence.results.summary.reporter for evidence in audit.evidence}
    return report_code() == stamp.code or recorded == {report_code()}


def _is_unedited(audit: Audit, page: str, stamp: Stamp | None) -> bool:
    if not stamp:
        return not any(evidence.report_has_stamp for evidence in audit.evidence)
    if _is_of_this_code(audit, stamp):
        has_all = all(own.results.folder.name in stamp.experiments for own in audit.evidence)
        return has_all and hash_page(page) == hash_page(_render(audit, stamp.experiments))
    return hash_page(page) == stamp.page


def _missing_cells(audit: Audit, page: str) -> Iterator[str]:
    """Looks in the page for each `mean ± error` of the Markdown tables, which any release has."""
    left = Counter(_CELL.findall(page))
    files = (name for evidence in audit.evidence for name in evidence.results.summary.files)
    for name in (name for name in files if name.endswith(".md")):
        lines = [line for line in read_text(audit.root / name).splitlines() if line.startswith("|")]
        cells = Counter(_CELL.findall("\n".join(lines)))
        if missing := list(cells - left):
            yield f"{REPORT} lacks the cell {missing[0]} of {name}: {_FIX}"
        left -= cells
