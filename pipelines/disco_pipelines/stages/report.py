"""The end of a run: audits all results of the profile, and writes the HTML report."""

from disco_pipelines.evidence.audit import audit
from disco_pipelines.evidence.report import write_report
from disco_pipelines.records.project import results_folder
from disco_pipelines.records.results import REPORT


def write(profile: str) -> str:
    """Writes the report, and returns the digest of the evidence."""
    found = audit(results_folder(profile), trust=True)
    write_report(found)
    if not found.intact:
        print("Warning: the evidence is not intact. `disco audit` says why.")
    print(f"Digest: {found.digest}")
    return found.digest


def log(profile: str, digest: str) -> None:
    """Copies the report to MLflow."""
    from disco_pipelines.tracking.tracker import log_report

    log_report(results_folder(profile) / REPORT, profile, digest)
