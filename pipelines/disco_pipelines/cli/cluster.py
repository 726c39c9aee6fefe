"""The commands for work on a cluster."""

from typing import Annotated

import typer

from disco_pipelines.cli.options import Only, OtherProfile, Set, StoreOption


def job(
    revision: Annotated[str, typer.Option(help="What `disco revision` prints in your checkout.")],
    profile: OtherProfile = None,
    only: Only = None,
    settings: Set = None,
    store: StoreOption = None,
) -> None:
    """For `ray job submit`: run the pipeline on a copy of this folder, and store the results."""
    from disco_pipelines.cluster.submitted import run_job

    raise typer.Exit(run_job(revision, profile, only, settings or [], store or ""))


def revision() -> None:
    """Print the commit, with -dirty if the files differ from it."""
    from disco_pipelines.records.project import current_revision

    print(current_revision())


def pull(
    job: Annotated[str | None, typer.Argument(help="As its log ends. Else the last one.")] = None,
    store: StoreOption = None,
) -> None:
    """Bring a job's results from the store into results/."""
    from disco_pipelines.cluster import submitted
    from disco_pipelines.records.params import selected_profile
    from disco_pipelines.records.project import PARAMS, results_folder, store_root

    selected = selected_profile(PARAMS)
    found, aside = submitted.pull(store_root(store), job)
    folder, names = results_folder(found.profile), ", ".join(found.experiments)
    print(f"{folder} now holds {names} from the job {found.id}, of commit {found.revision}.")
    if {path.parts[-3] for path in folder.glob("*/summary/files.json")} - set(found.experiments):
        from disco_pipelines.evidence.audit import audit
        from disco_pipelines.evidence.report import write_report

        write_report(audit(folder, trust=True))  # The job's report lacks the other experiments.
    if aside:
        print(f"The results that they replace are in {aside}.")
    first = "" if selected == found.profile else f"`disco profile {found.profile}`, then "
    print(f"For the tables: {first}`disco show`.")


def preempt(
    wait: Annotated[float, typer.Option(min=0, help="The most seconds to wait for them.")] = 90,
) -> None:
    """On a node that is about to go: have its training workers checkpoint and end."""
    from disco_pipelines.cluster.preempt import preempt

    told, left = preempt(wait)
    print(f"{told - left} of this node's {told} training worker(s) have ended.")
    raise typer.Exit(bool(left))
