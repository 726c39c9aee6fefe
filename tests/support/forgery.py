"""What the tests of the audit share: names, and a way to hide an edit from the hashes."""

import shutil
from pathlib import Path

from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.results import Results
from disco_pipelines.stages.publish import write_evaluation, write_tables

ROOT, ROW = Path("results/smoke"), "disco_gamma0.5"
AWKWARD = "=1+1 <script>alert(1)</script> \\input{x} & 50%"


def rehash(results):
    """Records every file's hash anew, as a forger would, so that no hash betrays an edit."""
    results = Results(results.folder)
    evaluation, summary = results.evaluation, results.summary
    evaluation.files = results.hash_files(ROOT / name for name in evaluation.files)
    evaluation.write(results.evaluation_path)
    summary.files = results.hash_files(ROOT / name for name in summary.files)
    summary.evidence = results.hash_files(ROOT / name for name in summary.evidence)
    summary.write(results.summary_path)


def record_again(results):
    """Lists the splits, and hashes the per-example files, as they are now."""
    machine = results.evaluation.machine
    results.evaluation_path.unlink()
    write_evaluation(load_task(results.folder.name), results, machine, [])


def tabulate_again(results):
    shutil.rmtree(results.figures_folder)
    write_tables(load_task(results.folder.name), results, "", {})
