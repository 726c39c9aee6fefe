import re
from pathlib import Path

import pytest

from disco.errors import InputError
from disco.hands.network import Architecture
from disco.training.recipe import Recipe
from disco_pipelines.definition.tasks import load_task, load_tasks
from disco_pipelines.records.params import parse_yaml
from support.project import REPOSITORY, set_params


def test_the_paper_profile_has_the_papers_settings():
    hand = load_tasks("paper", path=REPOSITORY / "params.yaml")["hand"].settings
    assert hand.training == Recipe(400, 256, "sgd", 0.01, 0.9, "constant")
    assert hand.network == Architecture(1024, 200, 3, 0.01)
    assert (hand.data.size, hand.data.frames.validation, hand.samples.train) == (128, 10_000, 2)
    assert (hand.grid.C, hand.grid.seed) == ([1e-4, 1e-3, 1e-2], [0, 1, 2])


def test_a_block_that_is_null_stays_off_in_every_profile(params):
    assert load_tasks(path=params)["hand"].settings.adaptive.configurations == 6
    set_params(params, {"hand.adaptive": None})
    assert load_tasks(path=params)["hand"].settings.adaptive is None


def test_a_profile_changes_only_what_it_lists(params):
    set_params(params, {"hand.training.momentum": 0.5, "hand.training.epochs": 77})
    training = load_tasks(path=params)["hand"].settings.training
    assert (training.momentum, training.epochs) == (0.5, 2)


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("0.0001", "1e-04"),
        lambda text: text.replace("[0, 0.25, 0.5]", "[0.5, 0.0, .25, 0.50]"),
        lambda text: text.replace("beta: [1]", "beta: 1"),
    ],
)
def test_spellings_that_mean_the_same(params, respell):
    expected, text = load_tasks(path=params), params.read_text()
    assert respell(text) != text
    params.write_bytes(respell(text).encode())
    assert load_tasks(path=params) == expected


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ("hand.cgan.c", [0.5], "unknown key; did you mean C?"),
        ("words.grid.C", [], "at least 1 item"),
        ("hand.training.epoch", 3, "did you mean epochs?"),
        ("hand.epochs", 3, "belongs in another block"),
        ("profiles.paper.hand.network.hiden_size", 3, "did you mean hidden_size?"),
        ("resource", {}, "did you mean resources?"),
        ("hand.grid.gamma", [0.5, 1.5], "less than or equal to 1, not 1.5"),
        ("hand.grid.gamma", [], "at least 1 item"),
        ("hand.grid.beta", [0], "greater than 0"),
        (
            "hand.training.learning_rate",
            "0,01",
            "valid number, not '0,01'; write it with a decimal point",
        ),
        ("hand.data.cube_mm", float("inf"), "finite"),
        ("hand.data.centre", "palm", "'labelled_palm' or 'label_free'"),
        ("profiles.smoke.hand.training.epochs", True, "valid integer"),
        ("profiles.smoke.hand.samples.test", 10**6, "10000"),
        ("hand.task.weights.thumbs", 1, "did you mean thumb?"),
        ("hand.network.noise_layer", "dense3", "'conv1', 'conv2'"),
        ("hand.adaptive.space.C.low", "small", "valid number"),
        ("resources.refit_workers", 0, "greater than or equal to 1"),
        ("profile", "quik", "is not one of smoke, quick, real, paper"),
        ("experiments.hand", "nowhere:EXPERIMENT", "cannot import"),
        ("experiments.hand", "os:path", "is not an Experiment"),
    ],
)
def test_a_mistake_is_one_line_that_names_its_key(params, disco_command, key, value, problem):
    set_params(params, {key: value})
    message = disco_command("stage", "fingerprint", status=2)
    assert re.fullmatch(rf"Error: params.yaml: {key}: .*{re.escape(problem)}.*\n", message)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"hand.training.momentum": 1}, "hand.training: momentum must be in"),
        (
            {"hand.adaptive.space.gamma.high": 2},
            "space.gamma cannot take all of .*2.0.*: .* less than",
        ),
        ({"hand.adaptive.space.gama": [0]}, "space.gama is not one of .*gamma"),
        ({"hand.adaptive.space.image_size": [40]}, "space.image_size .* fixed by the data"),
        ({"hand.adaptive.space.samples": [1, 2]}, "samples cannot .*: gamma above zero needs"),
        ({"hand.adaptive.space.C.low": 0}, "space.C: with log, low must be above zero"),
        ({"hand.adaptive.space": {}}, "adaptive: its space has no setting"),
        ({"hand.adaptive.bach": 2}, "hand: adaptive.bach is not one of"),
        ({"hand.grid.gama": [0.5]}, "hand: grid.gama is not one of .*seed"),
        ({"profiles.paper.words.grid.C": [-1]}, "paper.words: grid.C cannot take all of"),
        ({"profiles.real.tags.grid.seed": 0.5}, "real.tags: grid.seed cannot .* valid integer"),
        ({"ocr.grid.order": [1, 2]}, "ocr: grid.order tells the rows"),
        ({"segmentation.grid.c": 1}, "segmentation: grid.c is not one of .* C,"),
        ({"tabular.grid.beta": [1, 3]}, "tabular: grid.beta cannot .* less than or equal to 2"),
        ({"labels.grid.C": "high"}, "labels: grid.C cannot .* valid number"),
        ({"pose.grid.kind": ["base"]}, "pose: grid.kind tells the rows"),
        ({"toy.search.screenig": 0.5}, "toy: search.screenig is not one of .*screening"),
        ({"hand.modern.augmentation.scale": 3}, "augmentation: scale must be in"),
        ({"hand.grid.seed": list(range(1000))}, "the limit is 10,000"),
        ({"profiles.smoke.hand.data.size": 8}, "size 8 are too small"),
        ({"profiles.smoke.hand.data.frames.test": None}, "needs a number for frames.test"),
    ],
)
def test_settings_that_do_not_fit_together(params, changes, problem):
    set_params(params, changes)
    with pytest.raises(InputError, match=problem):
        load_tasks(path=params)


MERGES = "m0: &m0 {x: 1}\n" + "".join(
    f"m{n + 1}: &m{n + 1} {{<<: [{', '.join([f'*m{n}'] * 8)}]}}\n" for n in range(11)
)
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "must hold keys"),
        (b"profile: a\nprofile: b\n", "line 2 .*duplicate key"),
        (b"hand:\n\tdata: 1\n", "line 2 is not valid YAML"),
        ("profile: quick".encode("utf-16"), "save it as UTF-8"),
        (b"#" * 2**21, "over 1 MB"),
        (LAUGHS.encode(), "expands to over 1 MB"),
        (MERGES.encode(), "expands to over 1 MB"),
        (b"hand: &hand {<<: *hand}", "not valid YAML"),
    ],
    ids=["empty", "repeated key", "tab", "UTF-16", "large", "aliases", "merges", "cycle"],
)
def test_a_file_that_cannot_be_read(params, content, problem):
    params.write_bytes(content)
    with pytest.raises(InputError, match=problem):
        load_tasks(path=params)


@pytest.mark.parametrize("line", ["C: 0,5", "C: [0,001]", "C: [0.1, 0,01]"])
def test_a_decimal_comma_is_named(params, line):
    params.write_text(params.read_text().replace("C: [0.05]\n", f"{line}\n"))
    with pytest.raises(InputError, match="with a decimal point"):
        load_tasks(path=params)


def test_selecting_a_profile_rewrites_that_key_alone_and_says_so(params, disco_command):
    before = params.read_text()
    assert "is not one of" in disco_command("profile", "rael", status=2)
    assert params.read_text() == before
    assert "`profile: real`" in disco_command("profile", "real")
    assert params.read_text() == before.replace("profile: smoke", "profile: real")


def test_commands_say_what_is_missing(params, disco_command):
    assert "no tables yet" in disco_command("show", status=2)
    assert "no experiment 'foot'" in disco_command("stage", "data", "foot", status=2)
    params.unlink()
    assert "params.yaml: No such file" in disco_command("show", status=2)


def test_a_profile_sets_a_key_whose_default_is_null(params):
    set_params(params, {"profiles.smoke.tabular.weights": [1, 2]})
    settings = load_task("tabular").settings
    assert (settings.max_steps, list(settings.weights)) == (50, [1, 2])


@pytest.mark.parametrize("values", ["[0,1, 0,5]", "[0, 0,25, 0,5]", "[1,5, 2]", "[0.1, 0,5]"])
def test_decimal_commas_do_not_pass_for_further_values(values):
    with pytest.raises(InputError, match=r"line 2: write \d,\d+ with a decimal point"):
        parse_yaml(f"a: [0,1, 2]\nb: {{C: {values}}}", Path("params.yaml"))
