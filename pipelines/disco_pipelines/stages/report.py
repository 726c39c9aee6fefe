"""The stage `report`: audits the results, and writes the HTML report."""

import sys

from disco_pipelines.evidence.audit import audit
from disco_pipelines.evidence.report import count_verdicts, write_report
from disco_pipelines.records.folders import PARAMS, results_folder
from disco_pipelines.records.params import selected_profile
from disco_pipelines.tracking.logs import log_report


def run() -> None:
    profile = selected_profile(PARAMS)
    found = audit(results_folder(profile))
    path, counts = write_report(found), count_verdicts(found)
    if not found.intact:
        print("Warning: the evidence is not intact. `disco audit` says why.", file=sys.stderr)
    print(f"Claims: {', '.join(f'{count} {name}' for name, count in sorted(counts.items()))}.")
    print(f"Digest: {found.digest}\nThe report is {path.resolve()}", flush=True)
    log_report(path, profile, found.digest)
