"""How a search is declared: values to try, ranges, screening and the test of convergence."""

from pathlib import Path

import numpy as np
import pytest

from disco.errors import InputError
from disco_pipelines import api
from disco_pipelines.definition.lines import budget_of, steps_before
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.evidence.audit import audit
from disco_pipelines.evidence.checks import check_plan, check_selection
from disco_pipelines.records.results import Results
from disco_pipelines.search.retrain import retrain
from support.figures import render_first_of
from support.project import TABLE_2_ONLY, set_params

TAGS = {"training.epochs": 4, "second_stage.epochs": 2, "grid": {"C": [0.1, 30], "seed": [0, 1]}}
RATES = {"training.learning_rate": {"low": 0.0001, "high": 0.01, "log": True}}
STEPS_AN_EPOCH = 4


def assert_intact():
    found = audit(Path("results/smoke"))
    assert [problem for each in found.experiments for problem in each.problems] == []
    return [remark for each in found.experiments for remark in each.remarks]


class Trial(api.Descent):
    def build(self):
        raise NotImplementedError


TRIAL = Trial(C=0, seed=7, training=api.Recipe(epochs=8))


def test_a_search_gives_its_row_values_screening_and_a_test_of_convergence():
    search = api.Search(C=[1, 0.1, 1], seed=[0, 1], screening=0.25, convergence="double")
    parts = api.Row.of("row", TRIAL, search).parts()
    assert [[(t.C, t.seed, t.training.epochs) for t in part.candidates] for part in parts] == [
        [(1, 0, 2), (0.1, 0, 2)],
        [(1, 0, 8), (1, 1, 8)],
        [(1, 0, 16)],
    ]


def test_with_a_range_the_values_become_choices_and_the_seed_defaults_to_the_trials():
    row = api.Row.of("row", TRIAL, api.Search(C=[0, 1], space=RATES, configurations=5))
    assert (row.size, row.seeds, row.varied()) == (5, [7], ["C", *RATES])
    assert row.adaptive.dimensions["C"] == [0, 1]


def test_a_row_names_the_key_that_its_trial_refuses():
    with pytest.raises(InputError, match=r"^training.epochs cannot take .*\(in the row short\)"):
        api.Row.of("short", TRIAL, api.Axes(**{"training.epochs": [0, 1]}))


@pytest.mark.parametrize("name", ["hand", "words", "tags", "segmentation", "pose"])
def test_our_grids_take_any_dotted_key_of_a_trial(params, name):
    grid = {"C": 0.1, "seed": 0, "training.batch_size": [3, 5]}
    set_params(params, TABLE_2_ONLY | {f"profiles.smoke.{name}.grid": grid})
    task = load_task(name)
    rows = task.experiment.planned_rows(task.settings)
    assert {tuple(t.training.batch_size for t in row.candidates) for row in rows} == {(3, 5)}


def test_settings_are_screened_briefly_and_the_choice_is_trained_in_full(
    run, disco_command, monkeypatch
):
    render_first_of(monkeypatch, "learning_curves.*")
    changes = TAGS | {"search": {"screening": 0.25, "convergence": "double"}}
    results, trained = run("tags", changes)
    assert len(trained) == 4 * (2 + 2 + 1)
    assert f"  {len(trained)} trials, " in disco_command("plan", "--only", "tags")

    def settings(trial_id):
        found = results.trial(trial_id).identity.settings
        return found["C"], found["seed"], found["training"]["epochs"]

    row = results.sweep.row("unary")
    losses = {settings(t): means["prob_loss"] for t, means in row.screening.validation.items()}
    assert list(losses) == [(0.1, 0, 1), (30, 0, 1)]
    best = min(losses, key=losses.get)[0]
    assert list(map(settings, row.trials)) == [(best, 0, 4), (best, 1, 4)]
    assert settings(row.control.selected) == (*settings(row.selected)[:2], 8)
    assert budget_of(results, row).gain == pytest.approx(1 - row.control.loss / row.loss)
    joint = budget_of(results, results.sweep.row("joint_pretrained"))
    assert (joint.trials, joint.steps) == (4, (4 + 2) * STEPS_AN_EPOCH)
    longer = results.trial(results.sweep.row("joint_pretrained").control.selected)
    assert steps_before(results, longer) + longer.steps == 2 * joint.steps
    assert "4 trials, 24 steps, doubling gains" in Path("results/smoke/tables/tags.md").read_text()
    assert (results.figures_folder / "learning_curves.png").exists()
    assert [each for each in assert_intact() if "unequal" in each] == []
    assert all(each.agrees for each in retrain(load_task("tags"), row.screening.selected))

    forged = Results(results.folder)
    brief = forged.sweep.row("unary").screening
    (brief.selected,) = set(brief.trials) - {brief.selected}
    assert "unary lacks its planned trial" in next(check_plan(forged, forged.sweep.rows))
    assert "is the best on validation" in next(check_selection(forged))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("tags", TAGS | {"search.space": RATES, "search.screening": 0.25}),
        ("words", {"search.space": RATES, "hidden_sizes": [[8]], "orders": 1, "refit": False}),
        (
            "tabular",
            {
                "search.space": {
                    "gamma": {"low": 0, "high": 0.5},
                    "max_steps": {"low": 10, "high": 20},
                },
                "hidden_size": 4,
                "data.generated_rows": 100,
            },
        ),
        ("toy", {"search.space": {"means.last": {"low": 1, "high": 3}, "samples": [2, 4]}}),
    ],
)
@pytest.mark.usefixtures("tiny_fits")
def test_ranges_give_every_row_the_same_number_of_configurations(run, monkeypatch, name, changes):
    render_first_of(monkeypatch, "search_*")
    count = 2 if name == "words" else 4
    results, _ = run(name, changes | {"search.configurations": count})
    for row in results.sweep.rows:
        searched = row.screening or row
        assert len(searched.configurations) == count
        assert row.selected
        assert (results.figures_folder / f"search_{row.name}.png").exists()
    assert_intact()
    if name == "tags":  # The grid's own C is searched too.
        assert searched.importance.keys() == {"C", *RATES}
        assert sum(searched.importance.values()) == pytest.approx(1, abs=0.01)
        table = Path(f"results/smoke/tables/tags_search_{row.name}.md").read_text()
        assert "Which settings mattered" in table
        seeds = [results.examples(row.name, trial).columns["prob_loss"] for trial in row.seeds]
        assert f"{np.mean(seeds, dtype=float):.3f}" in table
        assert run(name, changes | {"search.configurations": count})[1] == []


@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        ("pose", {"dropuot": [0]}, "search.space.dropuot is not one of .*dropout"),
        ("pose", {"gamma": [0, 0.5]}, "search.space.gamma tells the rows"),
        ("pose", {"training.epochs": {"low": 0, "high": 3}}, "space.training.epochs cannot"),
        ("words", {"pairs.hidden_size": [3, 4]}, "pairs.hidden_size tells the rows"),
        ("hand", {"network.noise_size": [3, 4]}, "noise_size tells the rows"),
        ("tabular", {"gamma": {"low": 0, "high": 0.9}}, "search.space.gamma cannot .*0.9"),
    ],
)
def test_a_bad_range_is_refused_by_its_key(params, name, space, message):
    set_params(params, {f"{name}.search.space": space})
    task = load_task(name)
    with pytest.raises(InputError, match=message):
        task.experiment.planned_rows(task.settings)
