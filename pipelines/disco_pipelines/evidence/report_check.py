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
_MEND = "`disco stage report` writes it again"


def check_report(audit: Audit) -> None:
    """Adds what it finds to the audit. Only intact evidence can vouch for a report."""
    if not audit.intact or not (audit.root / REPORT).exists():
        return
    text = (audit.root / REPORT).read_text(encoding="utf-8", errors="replace")
    page, stamp = _split(text)
    if audit.digest not in page:
        audit.problems.append(f"{REPORT} is the report of other results: {_MEND}")
    elif not _is_unedited(audit, page, stamp):
        audit.problems.append(f"{REPORT} has changed since it was made: {_MEND}")
    elif not stamp or stamp.code != report_code():
        audit.problems.extend(_missing_cells(audit, page))
        audit.remarks.append(f"other code wrote {REPORT}, so only its tables were compared")


def _split(text: str) -> tuple[str, Stamp | None]:
    page, _, last = text.rpartition(STAMP)
    try:
        return page, Stamp.model_validate_json(last.rstrip().removesuffix("-->"))
    except ValidationError:
        return text, None


def _is_unedited(audit: Audit, page: str, stamp: Stamp | None) -> bool:
    if not stamp:  # Only the first release wrote none, and it recorded no findings either.
        return not any(case.results.summary.findings for case in audit.cases())
    if stamp.code == report_code():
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
