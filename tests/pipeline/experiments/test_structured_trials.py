import json
import math
from unittest import mock

import pytest
import timm
import torch
from safetensors.torch import save_file

from disco.training.checkpoints import Checkpoints, load_state
from disco.training.loop import train
from disco.training.noise import Noise
from disco.training.recipe import Recipe
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.experiments.structured.model import Pairs, Stopping
from disco_pipelines.experiments.tags.experiment import TagTrial, couplings
from disco_pipelines.experiments.words.experiment import WordTrial
from disco_pipelines.records.project import store_root
from disco_pipelines.records.store import Store
from disco_pipelines.search.planner import Planner
from disco_pipelines.stages.data import run as prepare
from support.figures import skip_figures
from support.project import Project, set_params
from support.structured_files import ocr_lines, write_mirflickr
from support.workers import as_second_of_two

# 33 examples in batches of 8: the last batch leaves the second of two workers with nothing.
RANDOM = torch.Generator().manual_seed(0)
MASK = torch.arange(5) < torch.randint(2, 6, (33, 1), generator=RANDOM)
WORDS = {
    "images": torch.randn(33, 5, 2, 3, generator=RANDOM),
    "labels": torch.randint(4, (33, 5), generator=RANDOM),
    "mask": MASK,
}
NOISE = Noise(torch.arange(33))
RECIPE = Recipe(epochs=10, batch_size=8, learning_rate=0.003)
PAIRS = Pairs(counting="convex", gain=3, hidden_size=None)
TRIAL = WordTrial(
    training=RECIPE, C=0, seed=0, length=5, pixels=6, hidden_sizes=[8], order=2, pairs=PAIRS
)


def model(changes=None):
    torch.manual_seed(0)
    return TRIAL.changed(changes or {}).build()


def solve(model, **options):
    return model.head.solve(model.unary(WORDS, NOISE), WORDS["labels"], MASK, **options)


def test_blending_takes_one_sweep_from_each_examples_last_messages():
    """With weights that stand still, the epochs are the sweeps of one inference."""
    still = model()
    for parameter in still.head.parameters():
        torch.nn.init.normal_(parameter)
    history = train(still, WORDS, Recipe(epochs=3, batch_size=8, learning_rate=1e-30), seed=0)
    expected = [solve(still, max_sweeps=n, tolerance=0)[0].mean().item() for n in (1, 2, 3)]
    assert [epoch["loss"] for epoch in history.epochs] == pytest.approx(expected, abs=1e-4)
    assert expected[0] > expected[1] + 0.01


def test_a_resumed_blended_run_equals_an_unbroken_one(tmp_path):
    def interrupt(history):
        if len(history.epochs) == 4:
            raise KeyboardInterrupt

    checkpoints = Checkpoints(tmp_path, interval=0)
    with pytest.raises(KeyboardInterrupt):
        train(model(), WORDS, RECIPE, seed=0, checkpoints=checkpoints, after_epoch=interrupt)
    assert checkpoints.latest()["memory"].shape == (33, 7 * 2 * 26)
    resumed = train(model(), WORDS, RECIPE, seed=0, checkpoints=checkpoints)
    assert resumed == train(model(), WORDS, RECIPE, seed=0)


def losses_by_precision():
    single = train(model(), WORDS, RECIPE, seed=0).losses
    torch.set_default_dtype(torch.float64)
    try:
        with mock.patch.object(torch.Tensor, "float", torch.Tensor.double):
            return single, train(model(), WORDS, RECIPE, seed=0).losses
    finally:
        torch.set_default_dtype(torch.float32)


def test_messages_follow_their_example_from_worker_to_worker(tmp_path):
    alone = losses_by_precision()  # First, so that the other worker finds the kernels compiled.
    single, double = as_second_of_two(tmp_path, losses_by_precision)
    assert double == pytest.approx(alone[1], abs=1e-10)
    # In float32 they differ by the rounding of the first, largest losses.
    assert single == pytest.approx(alone[0], abs=1e-6 * alone[0][0])


@pytest.mark.parametrize("counting", ["convex", "bethe", 0.2])
def test_pair_scores_of_zero_leave_the_unary_model_as_it_is(counting):
    joint = model({"pairs.counting": counting})
    beliefs = solve(joint)[1].beliefs["unary"]
    torch.testing.assert_close(beliefs[MASK], joint.unary(WORDS, NOISE).softmax(-1)[MASK])


def test_algorithm_1_converges_in_each_step_and_keeps_no_messages():
    converging = model({"algorithm1": Stopping(max_sweeps=200, tolerance=1e-3).model_dump()})
    history = train(converging, WORDS, Recipe(3, 8, "adam"), seed=0)
    assert converging.memory_size == 0
    assert history.epochs[-1]["loss"] < history.epochs[0]["loss"]
    once, whole = (solve(converging, max_sweeps=n)[0].mean().item() for n in (1, 999))
    assert converging(WORDS, NOISE).mean().item() == pytest.approx(whole, abs=(once - whole) / 20)


def test_a_regimes_own_multiplier_reaches_its_rows_alone(params):
    own = {"piecewise": 7, "order1_piecewise": 8, "order2_joint": 9}
    set_params(params, {"profiles.smoke.words.regime_gains": own})
    task = load_task("words")
    trials = {row.name: row.candidates[0] for row in task.experiment.rows(task.settings)}
    expected = {
        "order2_piecewise": 7,
        "order1_piecewise": 8,
        "order2_joint": 9,
        "order2_joint_algorithm1": 9,
        "order1_joint": 100,
        "order2_joint_pretrained": 100,
    }
    for name, multiplier in expected.items():
        built = trials[f"layers2_{name}"].build()
        assert {built.speeds[table] for table in built.head.parameters()} == {multiplier}


def test_a_pairs_coupling_is_its_log_odds_ratio():
    trial = TagTrial(
        training=RECIPE, C=0, seed=0, pairs=PAIRS, backbone="small", frozen_stages=0, head_gain=1
    )
    tags = trial.build().head
    tags.pairs["pair"].weight.data[0, 37] = torch.tensor([[4, 1], [2, 3]]).log()
    matrix = couplings(tags)
    assert matrix.nonzero().tolist() == [[1, 2], [2, 1]]
    assert matrix[1, 2] == pytest.approx(math.log(4 * 3 / 2))


def test_ocr_accuracy_counts_letters_and_not_padding(run, tmp_path):
    (tmp_path / "raw/ocr-letters").mkdir()
    (tmp_path / "raw/ocr-letters/letter.data").write_text("\n".join(ocr_lines(60)))
    small = {"hidden_sizes": [[8]], "orders": 1, "regimes": "joint", "training.epochs": 8}
    results, _ = run("ocr", {"data.source": "taskar", "grid": {"C": 0, "seed": 0}, **small})
    table, row = Project(tmp_path).table("ocr"), results.sweep.row("layers1_order1_joint")
    examples = results.examples(row.name, row.selected)
    assert examples.ids == [f"word/{number}" for number in range(1, 60, 10)]
    truth, predicted = examples.columns["truth"], examples.columns["predicted"]
    expected = 100 * (truth == predicted)[truth >= 0].mean()
    assert 0 < expected < 100
    assert float(table[row.name, "char_accuracy"]["mean"]) == pytest.approx(expected)


def test_tags_start_from_the_fetched_weights_and_only_piecewise_keeps_them(
    run, tmp_path, monkeypatch
):
    def weights(row):
        path = results.weights_path(results.sweep.row(row).selected)
        return load_state(path)["model"]["unary.stages.0.0.1.conv1.weight"]

    def save_weights():
        state = timm.create_model("resnet18", zero_init_last=False).state_dict()
        save_file(state, tmp_path / "raw/resnet18/model.safetensors")
        return state["layer4.1.conv1.weight"]

    write_mirflickr(tmp_path / "raw/mirflickr", [*range(1, 9), 101, 102, 121, 122], packed=True)
    (tmp_path / "raw/resnet18").mkdir()
    fetched = save_weights()
    changes = {"data.source": "mirflickr", "data.backbone": "resnet18", "data.frozen_stages": 4}
    changes |= {f"{key}.learning_rate": 1e-5 for key in ("training", "second_stage")}
    skip_figures(monkeypatch)
    results, trained = run("tags", changes)
    assert 0 < (weights("unary") - fetched).abs().max() < 1e-4
    assert torch.equal(weights("piecewise"), weights("unary"))
    assert not torch.equal(weights("joint_pretrained"), weights("unary"))
    assert Project(tmp_path).table("tags")["unary", "tag_error"]["data"] == "substitute"

    assert run("tags", {})[1] == []
    save_weights()
    prepare(task := load_task("tags"))
    planned = set(Planner.of(task, Store(store_root())).runners)
    assert planned - set(trained) == planned != set()


def test_the_tags_rows_share_their_start_and_steps_and_pass_the_audit(run, disco_command):
    small = {"head": {"hidden_size": 8, "noise_size": 4}, "gains": {"pairs": 10, "head": 1}}
    results, _ = run("tags", {"whole": small})
    rows = [row for row in results.sweep.rows if row.name.startswith("whole_")]
    trials = [results.trial(row.selected) for row in rows]
    assert len({row.selected for row in rows}) == 4
    assert (
        len(
            {(str(each.identity.start), str(each.identity.settings["training"])) for each in trials}
        )
        == 1
    )
    assert all(0 < results.shown(row.name).cells()["kernel_score"].mean < 1 for row in rows)
    audited = json.loads(disco_command("audit", "--json", "--rescore"))
    assert audited["experiments"]["tags"]["status"] == "intact"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("tags.data.images.test", [120, 130], "overlap no other"),
        ("tags.data.frozen_stages", 1, "frozen_stages can be at most 0 for small"),
        ("words.hidden_sizes", [[8], [16]], "must differ in their numbers of layers"),
        ("words.regime_gains", {"unary": 3}, "regime_gains.unary"),
        ("ocr.data.test_fold", 0, "validation_fold and test_fold must differ"),
    ],
)
def test_settings_that_contradict_each_other_are_named(params, disco_command, key, value, message):
    set_params(params, {f"profiles.smoke.{key}": value})
    assert message in disco_command("stage", "fingerprint", status=2)
