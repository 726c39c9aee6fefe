"""The commands for an auditor."""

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

_MOST_SHOWN = 20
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
    """Check the evidence behind every table, and judge the papers' claims. Exits 1 on damage."""
    if not trusted:
        distrust()
    from disco_pipelines.evidence import audit as auditing
    from disco_pipelines.evidence.archive import opened
    from disco_pipelines.evidence.explain import explain_row
    from disco_pipelines.evidence.report import write_report
    from disco_pipelines.evidence.report_check import check_report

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
            print(to_json(_as_json(found), indent=1, inf_nan_mode="null").decode())
        else:
            _print(found, verdicts=not explain)
    if unscored and found.intact:
        raise InputError(
            "Nothing was rescored, since the prepared data or the experiments' code are not at "
            "hand. `dvc repro data` makes the data, and --data names their folder. "
            "A project's own code is imported only with --trust."
        )
    raise Exit(not found.intact)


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
        withheld = archive.pack(found := audit(root, trust=True), out, with_data=with_data)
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
    for each in comparisons:
        rule = f"within {100 * each.tolerance:g}%" if each.tolerance else "equal"
        print(f"{each.what}: {each.recorded}, now {each.found}: {'NOT ' * (not each.agrees)}{rule}")
    raise Exit(not all(each.agrees for each in comparisons))


def _rescore(found: "Audit", sample: int | None) -> bool:
    """Returns whether any experiment could be scored."""
    from tqdm import tqdm

    from disco_pipelines.evidence.rescore import rescore

    intact = [each for each in found.experiments if each.status == "intact"]
    progress = tqdm(intact, "Rescoring", unit="experiment", leave=False, disable=None)
    return sum(rescore(each, sample) for each in progress) > 0


def _selected() -> Path:
    from disco_pipelines.records.folders import PARAMS, results_folder
    from disco_pipelines.records.params import selected_profile

    if not PARAMS.exists():
        raise InputError(f"There is no {PARAMS} here: name a folder of results, or an archive")
    return results_folder(selected_profile(PARAMS))


def _as_json(found: "Audit") -> dict[str, object]:
    return {
        "format": 1,
        "profile": found.profile,
        "intact": found.intact,
        "digest": found.digest,
        "problems": found.problems,
        "remarks": found.remarks,
        "experiments": {
            each.name: {
                "status": each.status,
                "stale": each.stale,
                "problems": each.problems,
                "remarks": each.remarks,
                "verdicts": list(map(asdict, each.verdicts)),
            }
            for each in found.experiments
        },
    }


def _print(found: "Audit", *, verdicts: bool) -> None:
    from disco_pipelines.definition.claims import NOT_RUN

    for each in (each for each in found.experiments if verdicts or each.problems):
        print(f"{each.name}: {'STALE, though undamaged' if each.stale else each.status}")
        for problem in each.problems[:_MOST_SHOWN]:
            print(f"  PROBLEM: {problem}")
        if more := each.problems[_MOST_SHOWN:]:
            print(f"  and {len(more)} more problems, which --json lists")
        for remark in each.remarks:
            print(f"  Note: {remark}.")
        judged = [verdict for verdict in each.verdicts if verdict.verdict != NOT_RUN]
        for verdict in judged:
            print(f"  {verdict.verdict:<24}{verdict.statement}")
        if each.status == "intact" and (left := len(each.verdicts) - len(judged)):
            print(f"  {NOT_RUN:<24}{left} claim(s) or printed number(s)")
        print()
    for problem in found.problems:
        print(f"PROBLEM: {problem}")
    for remark in found.remarks:
        print(f"Note: {remark}.")
    if not found.project:
        print(
            "No params.yaml is beside these results, so their settings were not compared with it."
        )
    print(f"The evidence of {found.profile} is {'intact' if found.intact else 'NOT intact'}.")
    print(f"Digest: {found.digest}")
