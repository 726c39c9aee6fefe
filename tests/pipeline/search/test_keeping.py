"""What `resources.keep_trials` keeps once a trial's settings have changed, and what it says."""

import pytest

from disco_pipelines import api
from disco_pipelines.definition import experiment
from disco_pipelines.execution.events import Note, Started
from disco_pipelines.records.migrations import old_row_name
from disco_pipelines.records.results import Results
from support.jobs import follow, run_here, started
from support.ring import CODE, change, prepared, write

pytestmark = pytest.mark.usefixtures("no_figures")

WIDER = (
    CODE.replace("    gamma: float = 0.5\n", "    gamma: float = 0.5\n    width: int = 64\n")
    .replace("Model(self.gamma)", "Model(self.gamma, self.width)")
    .replace("__init__(self, gamma)", "__init__(self, gamma, width)")
    .replace("2, 64), nn.ReLU(), nn.Linear(64,", "2, width), nn.ReLU(), nn.Linear(width,")
)


def kept_run(changes):
    """Returns the number of trials that were trained, and what was said before the first."""
    change({"resources.keep_trials": True} | changes)
    events, failures = follow(*prepared())
    assert failures == {}
    notes = [event for event in events if isinstance(event, Note)]
    first = next(event for event in events if isinstance(event, Started))
    assert all(events.index(note) < events.index(first) for note in notes)
    return len(started(events, "trial", "refit")), [note.text for note in notes]


def test_a_new_field_at_its_default_trains_nothing(lab, disco_command):
    change({"ring.refit": True, "ring.rows.gamma": 0.5})
    run_here(*prepared())
    write(WIDER)
    assert kept_run({}) == (0, [])

    # A further seed joins the kept ones, and the default need not be the first candidate.
    trained, said = kept_run({"ring.candidates": {"width": [1, 64], "seed": [0, 1, 2]}})
    assert (trained in (4, 5), said) == (True, [])  # The winner may need a new refit.
    assert len(Results(lab.results / "ring").sweep.row("gamma0.5").seeds) == 3
    assert api.load_selected("ring", "gamma0.5").net.head[0].out_features == 64
    audit = disco_command("audit", "--rescore", "--trust")
    assert "ring: intact" in audit
    assert "count as having width=64" in audit


def test_a_kept_trial_does_not_follow_its_new_field_to_another_default(lab):
    def with_unused_field(default):
        write(CODE.replace("float = 0.5\n", f"float = 0.5\n    draws: int = {default}\n"))

    run_here(*prepared())
    with_unused_field(4)
    assert kept_run({"ring.candidates.seed": [1, 0]}) == (0, [])
    for default in (32, 16):
        with_unused_field(default)
        said = (
            "ring: 4 finished trial(s) will be trained again: their settings have changed in draws."
        )
        assert kept_run({}) == (4, [said])


def test_weights_of_another_shape_are_not_kept(lab):
    run_here(*prepared())
    write(WIDER.replace("int = 64", "int = 8"))
    said = "ring: 4 finished trial(s) will be trained again: their weights no longer fit the model."
    assert kept_run({}) == (4, [said])


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"ring.trial.width": 8}, "their settings have changed in width."),
        ({"ring.trial.width": 8, "ring.data.points": 32}, "their data have changed."),
    ],
)
def test_what_cannot_be_kept_is_announced_once(lab, changes, reason):
    run_here(*prepared())
    write(WIDER)
    said = f"ring: 4 finished trial(s) will be trained again: {reason}"
    assert kept_run(changes) == (4, [said])


def test_a_row_that_has_regained_its_punctuation_keeps_its_trials(lab, monkeypatch):
    write(CODE.replace("float = 0.5\n", "float = 0.5\n    rule: str = ''\n"))
    change({"ring.rows": {"rule": ["x<5"]}})
    with monkeypatch.context() as earlier:
        earlier.setattr(experiment, "_word", old_row_name)
        run_here(*prepared())
    assert Results(lab.results / "ring").sweep.row("rulex5")
    lab.edit("ring.py", 'batch["x"], 4', 'batch["x"], 2 + 2')
    write((lab.folder / "ring.py").read_text())
    assert kept_run({}) == (0, [])


def test_a_new_row_shares_the_trials_that_another_has_kept(lab):
    def with_rows(*names):
        rows = f"[api.Row.of(name, settings.trial, settings.candidates) for name in {names}]"
        code = CODE.replace("score=score", f"score=score, rows=lambda settings: {rows}")
        write(code.replace('batch["x"], 4', f'batch["x"], 4 + 0 * {len(names)}'))

    with_rows("first")
    run_here(*prepared())
    with_rows("first", "second")
    assert kept_run({}) == (0, [])
    first, second = Results(lab.results / "ring").sweep.rows
    assert first.trials == second.trials
