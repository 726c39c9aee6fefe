"""The commands for an auditor: `audit`, `compare`, `pack` and `retrain`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic_core import to_json
from typer import Argument, Exit, Option

from disco.errors import InputError
from disco_pipelines.cli.outputs import check_output
from disco_pipelines.cli.trust import distrust, trust

if TYPE_CHECKING:
    from disco_pipelines.evidence.audit import Audit

_Results = Annotated[
    Path | None, Argument(help="A profile's results, or their archive. Else the selected one's.")
]


def audit(
    results: _Results = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every finding.")] = False,
    expect: Annotated[
        str | None, Option(metavar="DIGEST", help="The digest that was cited.")
    ] = None,
    explain: Annotated[
        tuple[str, str] | None, Option(metavar="TABLE ROW", help="Trace a row to its evidence.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the HTML report.")
    ] = None,
    export: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write the poses, for `disco score`.")
    ] = None,
    rescore: Annotated[
        bool, Option("--rescore", help="Also compute every metric again, from the weights.")
    ] = False,
    sample: Annotated[
        int | None, Option(min=1, metavar="N", help="Rescore about N random test examples.")
    ] = None,
    data: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="The prepared data, such as data/quick, for an archive."),
    ] = None,
    trusted: Annotated[
        bool,
        Option("--trust", help="Import the audited project's own modules, which runs their code."),
    ] = False,
) -> None:
    """Check the evidence behind every table, and judge the papers' claims.

    Exits 1 on damage, or if params.yaml has changed. Changed code or data only mark results STALE.
    """
    if not trusted:
        distrust()
    from disco_pipelines.evidence import audit as auditing
    from disco_pipelines.evidence.archive import opened
    from disco_pipelines.evidence.console import describe_audit, explain_row
    from disco_pipelines.evidence.report import check_report, write_report

    if explain and as_json:
        raise InputError("--explain prints text, and so cannot go with --json")
    if report:
        check_output(report, "a report")
    if data and not any(data.glob("*/dataset.json")):
        raise InputError(f"{data} holds no prepared data. Name a folder such as data/quick.")
    with opened(results or _selected()) as root:
        if trusted:
            trust(auditing.project_of(root) or Path())
        found = auditing.audit(root, data, trust=trusted)
        unscored = bool(rescore or sample) and not _rescore(found, sample)
        if expect is not None and expect.strip().lower() != found.digest:
            found.problems.append(f"the digest is not the expected one, {expect}")
        if explain:
            print(*explain_row(found, *explain), sep="\n", end="\n\n")
        if report:
            write_report(found, report)
        check_report(found)
        if export:
            auditing.export(found, export)
        if as_json:
            _print_json(_as_json(found))
        else:
            print(*describe_audit(found, only_problems=bool(explain)), sep="\n")
    if unscored and found.intact:
        raise InputError(
            "Nothing was rescored, since the prepared data or the experiments' code are not at "
            "hand. `dvc repro data` makes the data, and --data names their folder. "
            "A project's own code is imported only with --trust."
        )
    raise Exit(not found.intact)


def compare(
    a: Annotated[Path, Argument(metavar="A", help="A profile's results, or their archive.")],
    b: Annotated[Path, Argument(metavar="B", help="Those to compare with them.")],
    only: Annotated[str | None, Option(help="One experiment alone.")] = None,
    every_table: Annotated[
        bool, Option("--all", help="Print the cells of all tables, not just the main ones.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every cell.")] = False,
    check: Annotated[
        bool,
        Option("--check", help="Exit 1 if a cell of B is missing, or beyond its interval in A."),
    ] = False,
) -> None:
    """Say how two runs differ in settings, code and data, and which rows moved."""
    distrust()
    from disco_pipelines.evidence import compare as comparing
    from disco_pipelines.evidence.archive import opened

    with opened(a) as first, opened(b) as second:
        found = comparing.compare(first, second, only)
    failed = list(found.failed_checks())
    if as_json:
        _print_json({"differ": bool(found), "failed_checks": failed, **asdict(found)})
    else:
        print(f"A: {a}\nB: {b}", *found.describe(every_table=every_table), sep="\n")
        if check:
            print("\n".join(f"CHECK: {text}" for text in failed) or "The check passes.")
    raise Exit(check and bool(failed))


def pack(
    results: _Results = None,
    out: Annotated[Path, Option(help="The archive.")] = Path("evidence.zip"),
    with_data: Annotated[
        bool,
        Option("--with-data", help="Include your own test targets, predictions and weights."),
    ] = False,
) -> None:
    """Pack the evidence with its source, pins and dvc.lock, for an audit on another machine."""
    from disco_pipelines.evidence import archive
    from disco_pipelines.evidence.audit import audit

    check_output(out, "an archive of evidence", *filter(None, [results]))
    with archive.opened(results or _selected()) as root:
        found = audit(root, trust=True)
        withheld = archive.pack(found, out, with_data=with_data)
    print(f"{out} has {out.stat().st_size / 1e6:,.1f} MB. To check it:")
    print(f"  disco audit {out} --expect {found.digest}")
    for reason, names in withheld.items():
        print(f"It leaves out {len(names)} file(s) that {reason}.")
    if archive.OWN_DATA in withheld:
        print("An auditor cannot recompute the tables without those. --with-data includes them.")
        print("It does hold your code and settings, the tables, and why any trial failed.")


def retrain(
    trial: Annotated[str, Argument(help="Its id, or a row that selected it: hand/disco_gamma0.5.")],
) -> None:
    """Train a trial of the selected profile again, and compare. Exits 1 if it differs."""
    from disco_pipelines.definition.tasks import load_tasks
    from disco_pipelines.search import retrain

    task, trial_id = retrain.find_trial(list(load_tasks().values()), trial)
    print(f"Training {trial_id} of {task.name} again", flush=True)
    comparisons = retrain.retrain(task, trial_id)
    print(*comparisons, sep="\n")
    raise Exit(not all(comparison.agrees for comparison in comparisons))


def _rescore(found: "Audit", sample: int | None) -> bool:
    """Rescores the intact experiments. Returns whether any could be scored."""
    from tqdm import tqdm

    from disco_pipelines.evidence.rescore import rescore

    intact = [audited for audited in found.experiments if audited.status == "intact"]
    progress = tqdm(intact, "Rescoring", unit="experiment", leave=False, disable=None)
    return sum(rescore(audited, sample) for audited in progress) > 0


def _selected() -> Path:
    from disco_pipelines.records.params import selected_profile
    from disco_pipelines.records.project import PARAMS, results_folder

    if not PARAMS.exists():
        raise InputError(f"There is no {PARAMS} here: name a folder of results, or an archive")
    return results_folder(selected_profile(PARAMS))


def _print_json(content: dict[str, object]) -> None:
    print(to_json({"format": 1, **content}, indent=1, inf_nan_mode="null").decode())


def _as_json(found: "Audit") -> dict[str, object]:
    return {
        "profile": found.profile,
        "intact": found.intact,
        "digest": found.digest,
        "problems": found.problems,
        "remarks": found.remarks,
        "experiments": {
            audited.name: {
                "status": audited.status,
                "stale": audited.stale,
                "problems": audited.problems,
                "remarks": audited.remarks,
                "verdicts": list(map(asdict, audited.verdicts)),
            }
            for audited in found.experiments
        },
    }
