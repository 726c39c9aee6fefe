"""`--set` and `params.yaml` as people type them."""

import re
from pathlib import Path

import pytest

from disco.errors import InputError
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.params import parse_overrides, parse_yaml


def with_set(*texts):
    return load_task("ring", overrides=parse_overrides(f"ring.{text}" for text in texts)).settings


def test_a_block_changes_only_the_keys_that_it_lists(lab):
    training = with_set("trial.training={epochs: 3}").trial.training
    assert (training.epochs, training.batch_size, training.optimiser) == (3, 32, "adam")
    assert with_set("candidates={}").candidates.tried == {}


@pytest.mark.parametrize(
    ("text", "value"), [("run #2.csv", "run #2.csv"), ("'007'", "007"), (" 1e-3 ", 0.001)]
)
def test_a_value_is_read_whole(text, value):
    assert parse_overrides([f"a.b={text}"]) == {"a.b": value}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["trial.C=1", "trial.C=2"], "is given twice"),
        (["data.pionts=3"], "ring.data has only the keys [points]"),
        (["trial.gamma=0.1"], "no effect: set ring.rows.gamma"),
        (["trial={gamma: 0.1}"], "no effect: set ring.rows.gamma"),
        (["data={pionts: 3}"], "ring.data has only the keys [points]"),
        (["data.points=1,000"], "is text, where params.yaml has a number"),
        (["trial.seed=3"], "no effect: set ring.candidates.seed"),
        (["trial.γ=0.1"], "did you mean gamma?"),
        (["trial.training.learning-rate=1"], "did you mean learning_rate?"),
        (["epochs=3"], "as in ring.trial.training.epochs"),
        (["trial.training={epochs:3}"], "a space after the colon"),
        (["trial={training.epochs: 3}"], "nest its parts"),
        (["trial.C='0.1'"], "leave out the quotes"),
        (["trial.training.epochs=1,000"], "digits alone"),
        (["trial.training.epochs=1e3"], "digits alone"),
        (["refit=yes"], "true or false"),
        (["rows.gamma=0,5"], "with a decimal point"),
        (["rows.gamma=[0 0.5]"], "as in [0, 1]"),
        (["candidates.seed=0,1,2"], "candidates.seed cannot take"),
    ],
)
def test_a_mistake_is_named_with_its_fix(lab, texts, message):
    with pytest.raises(InputError, match=re.escape(message)):
        with_set(*texts)


@pytest.mark.parametrize(("block", "stray"), [("{n: 1,500}", "500"), ("{gamma: 0, 0.5}", "0.5")])
def test_a_comma_in_braces_does_not_cut_a_value_short(block, stray):
    with pytest.raises(InputError, match=f"ring.data: {stray} follows a comma"):
        parse_yaml(f"ring:\n  data: {block}", Path("params.yaml"))
    assert parse_yaml("classes: {0: a, 255: null}", "params.yaml")["classes"][255] is None
