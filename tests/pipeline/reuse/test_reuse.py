"""A stored result is used only while all that it read is unchanged."""

import json
import random
import shutil
import time
import zipfile
from contextlib import chdir
from pathlib import Path
from threading import Event

import pytest
import torch

from disco.errors import InputError, PreemptedError
from disco_pipelines.definition.tasks import load_tasks
from disco_pipelines.execution.events import Note
from disco_pipelines.records.project import store_root
from disco_pipelines.records.results import Results
from disco_pipelines.records.store import Store
from disco_pipelines.search.planner import Planner
from disco_pipelines.stages import data, fingerprint
from support.jobs import follow, run_here, started
from support.reading import IMPORTS, TEXT, as_module, as_text, install, model_with, put, restart
from support.ring import CODE, change, prepared

CPU = torch.device("cpu")


def run(tasks=prepared):
    """Returns how many trials it trained, the test score, and its notes."""
    restart(Path.cwd())
    began, (events, failures) = time.time(), follow(*tasks())
    assert failures == {}
    cell = Results(Path("results/smoke/ring")).shown("gamma0.5").cells()["prob_loss"]
    trials = map(Store(store_root()).trial, started(events, "trial"))
    trained = sum(trial.started > began for trial in trials)
    notes = [event.text for event in events if isinstance(event, Note)]
    return trained, cell.mean, " ".join(notes)


def test_a_reused_process_counts_what_an_earlier_trial_has_cached(reading_lab):
    as_text(0.1)
    model_with("slope()", f"@functools.cache\ndef slope():\n    return {TEXT}")
    change({"ring.candidates.seed": [0, 1]})
    trained, first, _ = run()
    as_text(0.9)
    trained_again, second, said = run()
    assert (trained, trained_again, first != second) == (2, 2, True)
    assert "2 finished trial(s) will be trained again: the file slope.txt has changed" in said
    as_text(0.1)
    assert run()[:2] == (0, first)


def test_another_project_on_the_store_trains_its_own_and_pulled_results_need_no_store(
    reading_lab, tmp_path_factory, monkeypatch
):
    as_text(0.1)
    model_with(TEXT)
    ours = run()[1]
    other = tmp_path_factory.mktemp("other") / "lab"
    shutil.copytree(reading_lab.folder, other, ignore=shutil.ignore_patterns(".disco", "results"))
    restart(reading_lab.folder)
    monkeypatch.syspath_prepend(other)
    monkeypatch.setenv("DISCO_STORE", str(reading_lab.folder / ".disco"))
    with chdir(other):
        as_text(0.9)
        trained, theirs, _ = run()
        assert (trained, theirs != ours) == (1, True)
        monkeypatch.delenv("DISCO_STORE")
        assert run()[:2] == (0, theirs)
    restart(other)


def test_a_checkpoint_is_not_resumed_after_its_file_has_changed(reading_lab):
    as_text(0.1)
    model_with(TEXT)
    change({"ring.trial.training.batch_size": 8})

    def runner():
        restart(reading_lab.folder)
        return next(iter(Planner.of(*prepared(), Store(store_root())).runners.values()))

    (stop := Event()).set()
    with pytest.raises(PreemptedError):
        runner().run(CPU, stop)
    assert runner().last_checkpoint()
    as_text(0.9)
    assert not runner().last_checkpoint()


def test_an_edit_during_the_run_is_an_error(reading_lab):
    as_text(0.1)
    model_with("SLOPE", f"SLOPE = {TEXT}")
    restart(reading_lab.folder)
    (task,) = prepared()
    as_text(0.95)
    with pytest.raises(InputError, match=r"slope\.txt changed during the run"):
        run_here(task)
    assert run()[0] == 1


def test_where_there_is_no_telling_it_trains_again_and_says_why(reading_lab):
    as_text(0.1)
    model_with("subprocess.check_output(['cat', 'slope.txt'])")
    assert run()[0] == 1
    trained, _, said = run()
    assert trained == 1
    assert "there is no telling what another process has read for ring" in said


def test_what_a_model_writes_and_warns_of_does_not_count(reading_lab):
    log = (
        "def log():\n    print(1, file=open('log.txt', 'a'))\n    warnings.warn('!')\n    return 0"
    )
    model_with("log()", f"import warnings\n{log}")
    with pytest.warns(UserWarning, match="!"):
        assert [run()[0], run()[0]] == [1, 0]


def test_a_file_that_prepare_writes_for_the_model_counts(reading_lab):
    def with_statistic(value):
        model_with("Path('data/smoke/ring/slope.txt').read_text()")
        writes = f"(out / 'slope.txt').write_text('{value}')\n    return api.Dataset"
        reading_lab.edit("ring.py", "return api.Dataset", writes)
        return run()[0]

    assert [with_statistic(value) for value in (0.1, 0.9, 0.1)] == [1, 1, 0]


def test_an_archive_has_the_modules_however_they_are_imported(reading_lab, disco_command):
    as_module(0.1)
    put("plugin.py", "VALUE = 0")
    model_with(
        "slope.VALUE + importlib.import_module('plugin').VALUE", "from parts.deep import slope"
    )
    run()
    disco_command("pack")
    with zipfile.ZipFile("evidence.zip") as archive:
        for name in ("ring.py", "plugin.py", "parts/deep/slope.py"):
            assert any(packed.endswith(name) for packed in archive.namelist())


def test_a_kept_trial_stays_kept_until_its_file_changes_again(reading_lab):
    as_text(0.1)
    model_with(TEXT)
    run()
    model_with(f"{TEXT}.strip()")
    as_text(0.2)
    change({"resources.keep_trials": True})
    assert run()[0] == 0
    change({"resources.keep_trials": False})
    assert run()[0] == 0
    as_text(0.3)
    assert run()[0] == 1


def test_dvc_is_told_of_the_files_that_each_stage_has_read(reading_lab):
    code = CODE.replace("2 * np.pi", "float(Path('arc.txt').read_text())")
    put("ring.py", IMPORTS + code.replace("nn.ReLU()", f"nn.LeakyReLU(float({TEXT}))"))
    as_text(0.1)
    put("arc.txt", "6")
    first = run()[1]

    def fingerprints():
        fingerprint.run()
        return [(fingerprint.FOLDER / name).read_text() for name in ("data-ring", "run")]

    before = fingerprints()
    as_text(0.9)
    assert [a == b for a, b in zip(before, fingerprints(), strict=True)] == [True, False]
    as_text(0.1)
    assert fingerprints() == before
    put("arc.txt", "3")
    assert fingerprints()[0] != before[0]

    # As when DVC has restored the earlier data from its cache.
    restart(reading_lab.folder)
    (task,) = load_tasks().values()
    assert not data.is_fresh(task)
    assert len(run_here(task)) == 1
    assert run()[0] == 0
    assert run()[1] != first


EDITED = """
from parts.shape import WIDTH
import bend, ruler

OFFSET = float(Path("offset.txt").read_text())

def load(name):
    return json.loads(Path(name).read_text())

def tabulate(results):
    lines = [api.selected_line(results, row, row.name) for row in results.sweep.rows]
    block = api.Block("Points", "synthetic", lines)
    title = Path("title.txt").read_text() + " {title}"
    return [api.Table("ring", title, [api.Metric("prob_loss", "")], [block])]

REPORTING = api.Reporting(tabulate)  # {comment}
"""
AFFECT_TRAINING = ["gain", "width", "plugin", "net", "arc", "bend", "C"]
DO_NOT = ["comment", "title", "samples", "offset", "heading", "ruler", "unused", "notes"]


def lay_out(v):
    """A project in which each value is a whole number that some one place holds."""
    slope = "load('net.json') + importlib.import_module('plugin').SLOPE + bend.VALUE / 9"
    code = (
        CODE.replace("def prepare", EDITED.format(**v) + "\ndef prepare")
        .replace("2 * np.pi", "float(Path('arc.txt').read_text())")
        .replace("nn.ReLU()", f"nn.LeakyReLU({slope} + {v['gain']} / 7)")
        .replace("64", "WIDTH")
        .replace(", 50, ", f", {5 + v['samples']}, ")
        .replace('samples, batch["y"])}', 'samples, batch["y"]) + OFFSET + ruler.VALUE}')
        .replace("score=score)", "score=score, reporting='ring:REPORTING')")
    )
    put("ring.py", IMPORTS + code)
    put("parts/shape.py", f"WIDTH = {8 + v['width']}\nUNUSED = {v['unused']}")
    put("plugin.py", f"SLOPE = {v['plugin']} / 5  # {v['comment']}")
    put("net.json", json.dumps(v["net"] / 3))
    for name, key in {
        "arc": "arc",
        "offset": "offset",
        "title": "heading",
        "notes": "notes",
    }.items():
        put(f"{name}.txt", str(1 + v[key]))
    install("bend", v["bend"])
    install("ruler", v["ruler"])
    change({"ring.trial.C": v["C"] / 10})


def test_after_random_edits_the_table_is_that_of_a_fresh_run(reading_lab):
    rng, values = random.Random(0), dict.fromkeys(AFFECT_TRAINING + DO_NOT, 0)

    def outcome(tasks=prepared):
        trained, mean, _ = run(tasks)
        return trained, (mean, (reading_lab.results / "tables/ring.md").read_text())

    def as_dvc_would():
        (task,) = load_tasks().values()
        if not data.is_fresh(task):
            data.run(task)
        return [task]

    def afresh():
        kept = [Path(name).rename(f".{name}-kept") for name in ("data", "results", ".disco")]
        found = outcome()
        for name, path in zip(("data", "results", ".disco"), kept, strict=True):
            shutil.rmtree(name)
            path.rename(name)
        return found

    lay_out(values)
    run()
    seen = {tuple(values[key] for key in AFFECT_TRAINING)}
    edits = [*rng.sample(list(values), len(values)), *rng.choices(AFFECT_TRAINING, k=3)]
    for key in edits:
        values[key] = 1 - values[key]
        lay_out(values)
        trained, found = outcome(as_dvc_would)
        assert afresh() == (1, found), key
        training = tuple(values[key] for key in AFFECT_TRAINING)
        assert trained == (training not in seen), key
        seen.add(training)


@pytest.mark.parametrize("draw", ["np.random.randn()", "random.random()", "torch.randn(())"])
def test_global_generators_repeat_also_after_a_resume_and_whatever_the_metric_draws(
    reading_lab, draw
):
    def weights(metric="0", pauses=0):
        code = CODE.replace('batch["x"], 4', f'batch["x"] + {draw}, 4')
        put("ring.py", "import random, torch\n" + code.replace('"], 50', f'"] + {metric}, 50'))
        restart(reading_lab.folder)
        shutil.rmtree(".disco", ignore_errors=True)
        (runner,) = Planner.of(*prepared(), Store(store_root())).runners.values()
        (stop := Event()).set()
        for _ in range(pauses):
            with pytest.raises(PreemptedError):
                runner.run(CPU, stop)
        runner.run(CPU)
        return runner.store.trial(runner.id).weights

    change({"ring.trial.training.batch_size": 16})
    assert weights() == weights(pauses=2) == weights(metric=draw)


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("ring.py", ", 50, ", ", 60, ", "the module ring has changed"),
        ("slope.txt", "0.1", "0.9", "the file slope.txt has changed"),
        ("raw.txt", "1", "2", "the data raw has changed"),
    ],
)
def test_show_and_the_audit_mark_what_is_stale(reading_lab, disco_command, name, old, new, said):
    as_text(0.1)
    put("raw.txt", "1")
    model_with(TEXT)
    reading_lab.edit(
        "ring.py", "score=score", "score=score, sources=lambda _: [api.own_file('raw', 'raw.txt')]"
    )
    run()
    reading_lab.edit("ring.py", "import disco\n", "import disco  # A comment\n")
    assert "STALE" not in disco_command("show") + disco_command("audit")
    reading_lab.edit(name, old, new)
    assert f"STALE: the results are older than their inputs: {said}" in disco_command("show")
    assert "ring: STALE" in disco_command("audit")
