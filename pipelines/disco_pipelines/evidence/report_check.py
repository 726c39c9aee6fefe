"""Whether the report in a folder of results shows those results, and nothing else."""

import re
from collections import Counter
from collections.abc import Iterator

from pydantic import ValidationError

from disco.files import read_text
from disco_pipelines.evidence.audit import Audit
from disco_pipelines.evidence.report import STAMP, Stamp, hash_page, render_report, report_code
from disco_pipelines.records.results import REPORT

_CELL = re.compile(r"-?\d+(?:\.\d+)? ± \d+(?:\.\d+)?")
_DAMAGED = 'damaged">The evidence is NOT intact'
_MEND = "`disco stage report` writes it again"


def check_report(audit: Audit) -> None:
    """Adds what it finds to the audit. Only intact evidence can vouch for a report."""
    if not audit.intact or not (audit.root / REPORT).exists():
        return
    text = (audit.root / REPORT).read_text(encoding="utf-8", errors="replace")
    page, stamp = _split(text)
    # After a checkout, say. Such a page cites a digest that `--expect` refuses, or admits damage.
    outdated = audit.digest not in page or _DAMAGED in page
    if outdated and (not stamp or hash_page(page) == stamp.page):
        audit.remarks.append(f"{REPORT} is OUTDATED, and is not about these results: {_MEND}")
    elif not _is_unedited(audit, page, stamp):
        audit.problems.append(f"{REPORT} has changed since it was made: {_MEND}")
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
    """The evidence has a say too, so that an edited stamp cannot plead another release."""
    recorded = {case.results.summary.reporter for case in audit.cases()}
    return report_code() == stamp.code or recorded == {report_code()}


def _is_unedited(audit: Audit, page: str, stamp: Stamp | None) -> bool:
    if not stamp:  # Only the first release wrote none, and it recorded no findings either.
        return not any(case.results.summary.findings for case in audit.cases())
    if _is_of_this_code(audit, stamp):
        whole = all(case.results.folder.name in stamp.experiments for case in audit.cases())
        return whole and hash_page(page) == hash_page(render_report(audit, stamp.experiments))
    return hash_page(page) == stamp.page


def _missing_cells(audit: Audit, page: str) -> Iterator[str]:
    """Every release writes a mean with its error alike in Markdown and in the report."""
    left = Counter(_CELL.findall(page))
    for name in (name for case in audit.cases() for name in case.sealed if name.endswith(".md")):
        rows = [line for line in read_text(audit.root / name).splitlines() if line.startswith("|")]
        cells = Counter(_CELL.findall("\n".join(rows)))
        for cell in list(cells - left)[:1]:
            yield f"{REPORT} lacks the cell {cell} of {name}: {_MEND}"
        left -= cells
