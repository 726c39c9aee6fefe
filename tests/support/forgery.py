"""What the tests of the audit share."""

from pathlib import Path

from disco_pipelines.records.results import Results

ROOT, ROW = Path("results/smoke"), "disco_gamma0.5"
AWKWARD = "=1+1 <script>alert(1)</script> \\input{x} & 50%"


def reseal(results):
    """As a forger would, so that no hash betrays an edit."""
    results = Results(results.folder)
    for document, path in (
        (results.evaluation, results.evaluation_path),
        (results.summary, results.summary_path),
    ):
        for field in {"files", "evidence"} & set(type(document).model_fields):
            setattr(
                document,
                field,
                results.hash_files(ROOT / name for name in getattr(document, field)),
            )
        document.write(path)
