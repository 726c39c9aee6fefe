"""The stage `report`: audits the results, and writes the HTML report."""

import sys

from disco_pipelines.evidence.audit import audit
from disco_pipelines.evidence.overview import count_verdicts
from disco_pipelines.evidence.report import write_report
from disco_pipelines.records.folders import PARAMS, results_folder
from disco_pipelines.records.params import selected_profile
from disco_pipelines.tracking.logs import log_report


def run() -> None:
    profile = selected_profile(PARAMS)
    found = audit(results_folder(profile))
    path = write_report(found)
    if not found.intact:
        print("Warning: the evidence is not intact. `disco audit` says why.", file=sys.stderr)
    print(count_verdicts(verdict for each in found.experiments for verdict in each.verdicts))
    print(f"Digest: {found.digest}\nThe report is {path.resolve()}", flush=True)
    log_report(path, profile, found.digest)
