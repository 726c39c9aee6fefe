"""One queue for all experiments, with the executor that needs no Ray."""

import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from disco.errors import InputError
from disco_pipelines.definition.tasks import load_tasks
from disco_pipelines.execution.events import Ended, Note, Progress, Published, Started
from disco_pipelines.execution.executor import Dispatcher, run_in_process
from disco_pipelines.execution.queue import Queue
from disco_pipelines.records.results import Results
from disco_pipelines.records.store import SILENT_SECONDS, Store
from disco_pipelines.search.planner import Planner
from disco_pipelines.stages import data
from support.jobs import follow, run_here, started
from support.ring import CODE, SETTINGS, change, prepared, write

STEP = "        samples = self.net.sample(batch"
pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def store(lab):
    return Store(lab.folder / ".disco")


def in_forward(line):
    return CODE.replace(STEP, f"        {line}\n{STEP}", 1)


def add_other(code=CODE):
    """An experiment that comes before `ring`."""
    write(code, "other")
    experiments = {"other": "other:EXPERIMENT", "ring": "ring:EXPERIMENT"}
    change({"experiments": experiments, "other": SETTINGS["ring"]})
    change({"other.trial.training.epochs": 1, "other.data.points": 32})


def test_each_table_is_written_as_its_experiment_ends(lab):
    add_other()
    events, _ = follow(*prepared())
    order = [
        (type(event), event.task.name if isinstance(event, Published) else event.job.task.name)
        for event in events
        if isinstance(event, Started | Published)
    ]
    assert list(dict.fromkeys(order)) == [
        (kind, name) for name in ("other", "ring") for kind in (Started, Published)
    ]


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (in_forward("1 / 0"), "ZeroDivisionError in other.py"),
        (CODE.replace("    return api.Dataset", "    1 / 0\n    return api.Dataset"), "1 / 0"),
        (
            f"{CODE}REPORTING = api.Reporting(lambda _: 1 / 0)\n"
            "EXPERIMENT = api.Experiment(**vars(EXPERIMENT) | {'reporting': 'other:REPORTING'})",
            "ZeroDivisionError",
        ),
    ],
    ids=["model", "data", "tables"],
)
def test_a_failed_experiment_stops_no_other(lab, code, reason):
    add_other(code)
    other, ring = load_tasks().values()
    data.run(ring)
    with suppress(ZeroDivisionError):
        data.run(other)
    _, failures = follow(other, ring)
    assert list(failures) == ["other"]
    assert reason in failures["other"]
    assert sorted(lab.tables()) == ["ring.csv", "ring.md", "ring.tex"]


def test_only_what_a_change_affects_is_done_again(lab):
    def counts():
        events, failures = follow(*prepared())
        assert failures == {}
        return [len(started(events, kind)) for kind in ("trial", "scoring", "tables")]

    assert counts() == [4, 5, 1]
    assert counts() == [0, 0, 0]
    tables = lab.tables()
    (lab.results / "tables/ring.md").write_text("edited")
    assert (counts(), lab.tables()) == ([0, 0, 1], tables)
    change({"ring.candidates.seed": [0, 1, 2]})
    assert counts() == [2, 3, 1]
    trials, tables = lab.trials(), lab.tables()
    write(CODE.replace(", 50, ", ", 60, "))
    assert counts()[1:] == [7, 1]
    assert (lab.trials(), lab.tables() == tables) == (trials, False)


def test_an_error_in_the_tables_leaves_the_earlier_results(lab):
    def files():
        return {path: path.read_bytes() for path in Path("results").rglob("*") if path.is_file()}

    run_here(*prepared())
    before = files()
    reporting = "REPORTING = api.Reporting(draw=lambda _: 1 / 0)"
    write(f"{CODE}{reporting}\nobject.__setattr__(EXPERIMENT, 'reporting', 'ring:REPORTING')")
    assert "ZeroDivisionError" in follow(*prepared())[1]["ring"]
    assert files() == before


def test_data_of_other_settings_are_refused(lab):
    prepared(overrides={"ring.data.points": 8})
    with pytest.raises(InputError, match="data are of other settings"):
        run_here(*load_tasks().values())


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (in_forward("breakpoint()"), "works in `disco train`"),
        (
            f"{CODE}from dataclasses import replace\n"
            "def rows(settings):\n"
            "    return [replace(r, starts_from=['gamma0.5']) for r in api.grid_rows(settings)]\n"
            "EXPERIMENT = replace(EXPERIMENT, rows=rows)",
            "gamma0 starts from gamma0.5, which is not an earlier row",
        ),
    ],
    ids=["breakpoint", "later row"],
)
def test_what_would_wait_for_ever_is_refused(lab, code, message):
    write(code)
    with pytest.raises(InputError, match=message):
        run_here(*prepared())


@pytest.mark.parametrize("kind", ["trial", "scoring"])
def test_an_edit_during_the_run_is_not_stored_as_the_old_code(lab, kind):
    def edit(event):
        if isinstance(event, Started) and event.job.work.kind == kind:
            write(CODE.replace(", 50, ", ", 60, "))

    assert "changed during the run" in follow(*prepared(), listeners=[edit])[1]["ring"]
    assert len(lab.trials()) == (0 if kind == "trial" else 4)


def test_pulled_trials_are_reused_and_a_deleted_one_is_trained_again(lab):
    change({"ring.candidates.C": [0, 1]})
    run_here(*prepared())
    tables, sweep = lab.tables(), Results(lab.results / "ring").sweep
    shutil.rmtree(".disco")
    events, _ = follow(*prepared())
    assert started(events, "trial", "scoring", "tables") == []

    change({"ring.rows.gamma": [0, 0.25, 0.5]})
    assert len(run_here(*prepared())) == 4
    assert set(tables["ring.csv"].splitlines()) < set(lab.tables()["ring.csv"].splitlines())

    # The loser's weights did not come along, and now it wins.
    row = sweep.row("gamma0.5")
    losers = sorted(set(row.trials) - set(row.seeds))
    loser = Results(lab.results / "ring").trial(losers[0]).identity.settings["C"]
    change({"ring.rows.gamma": [0.5], "ring.candidates.C": [loser]})
    assert sorted(run_here(*prepared())) == losers

    shutil.rmtree(f".disco/trials/{losers[0]}")
    assert run_here(*prepared()) == losers[:1]


def test_results_cannot_name_files_outside_the_store(lab):
    run_here(*prepared())
    results = Results(lab.results / "ring")
    results.sweep.model_copy(update={"id": "../../outside"}).write(results.sweep_path)
    shutil.rmtree(".disco")
    assert len(run_here(*prepared())) == 4
    assert not Path("outside.json").exists()


@pytest.mark.parametrize("alive", [True, False])
def test_a_trial_that_a_live_run_holds_is_left_to_it(lab, store, alive):
    (task,) = prepared()
    held = next(iter(Planner.of(task, store).runners.values()))
    other = Progress(store, "smoke", ["ring"], {})
    store.save_status(other.status())
    assert store.lease(held.id, other.id)
    then = time.time() + (1000 if alive else -SILENT_SECONDS - 1)
    os.utime(store.root / "runs" / f"{other.id}.json", (then, then))

    def finish_it_last(event):
        if alive and isinstance(event, Ended) and len(lab.trials()) == 3:
            held.run(torch.device("cpu"))
            store.release(held.id, other.id)

    events, failures = follow(task, listeners=[finish_it_last])
    assert (failures, held.id in started(events, "trial")) == ({}, not alive)
    assert any(isinstance(event, Note) and "Another run" in event.text for event in events) == alive
    assert list(store.root.glob("leases/*")) == []


def test_what_a_model_prints_reaches_a_log(lab, store, capsys):
    write(in_forward("print('γ is', self.gamma)"))
    tasks = prepared()
    capsys.readouterr()
    run_here(*tasks)
    (log,) = store.logs("test").glob("ring_gamma0.5_seed=1-*.log")
    assert log.read_text(encoding="utf-8").splitlines() == ["γ is 0.5"] * 4
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("cores", "finished"), [(1, True), (2, False)])
def test_a_long_trial_is_handed_to_ray_if_others_could_run_beside_it(
    lab, store, monkeypatch, cores, finished
):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps({"CPU": cores}))
    monkeypatch.setattr("disco_pipelines.execution.executor._LEAST_SECONDS", 0)
    write(in_forward("__import__('time').sleep(0.02)"))
    (task,) = prepared()
    planner, queue = Planner.of(task, store), Queue(lambda _: None)
    queue.add(task, planner.streams())
    run_in_process(Dispatcher(queue, store, "test"), worth_ray=1e-3)
    first = next(iter(planner.runners.values()))
    assert (queue.finished, bool(first.last_checkpoint())) == (finished, not finished)


def test_the_status_counts_trials_and_tells_the_time_left(lab, store, disco_command):
    assert "knows of no run" in disco_command("status", status=2)
    change({"ring.candidates": {"training.learning_rate": [0.01, 1e6]}})
    seen, progress = [], Progress(store, "smoke", ["ring"], {})

    def ask(event):
        if isinstance(event, Started) and event.job.work.kind == "trial":
            seen.append(progress.status())

    with progress:
        follow(*prepared(), listeners=[progress, ask])
    first, _, third, _ = seen
    assert (first.describe(), first.all_timed) == ("0 of 4 trials", False)
    counts = third.experiments["ring"].model_dump(include={"done", "running", "waiting", "failed"})
    assert (counts, third.all_timed) == (dict.fromkeys(counts, 1), True)
    results = Results(lab.results / "ring")
    timed = results.trial(results.sweep.rows[0].selected).training_seconds
    assert third.seconds_left == pytest.approx(2 * timed, abs=0.051)

    (last,) = json.loads(disco_command("status", "--json"))["runs"]
    best = last["experiments"]["ring"]["best"]["gamma0.5"]
    assert (last["state"], best["value"]) == ("done", results.sweep.row("gamma0.5").loss)
    assert "ring          2        0        0        2  tables written" in disco_command("status")
    store.save_status(third.model_copy(update={"updated": time.time() - 60}))
    assert "interrupted after" in disco_command("status")


def test_a_row_selects_the_setting_with_the_best_mean_and_not_the_luckiest_seed(lab, disco_command):
    losses = "{(0.25, 0): 1.0, (0.25, 1): 9.0, (0.5, 0): 4.0, (0.5, 1): 3.0}"
    code = CODE.replace(
        "        return Model(self.gamma)",
        f"        model = Model(self.gamma)\n        model.loss = {losses}[self.gamma, self.seed]\n"
        "        return model",
    )
    write(code.replace('batch["y"])}', 'batch["y"]) * 0 + model.loss}'))
    change({"ring.rows": {}, "ring.candidates": {"gamma": [0.25, 0.5], "seed": [0, 1]}})
    run_here(*prepared())
    results = Results(lab.results / "ring")
    chosen = results.trial(results.sweep.row("model").selected).identity.settings
    assert (chosen["gamma"], chosen["seed"]) == (0.5, 1)
    assert "ring: intact" in disco_command("audit")
