"""Splits that share their examples stop a run. Data that repeat by nature do not."""

import numpy as np
import pytest

from disco.errors import InputError
from disco_pipelines.definition.tasks import load_tasks
from disco_pipelines.evidence.splits import leaks
from disco_pipelines.records.examples import Examples
from support.jobs import follow
from support.ring import CODE, prepared, write


def found(**splits):
    def listed(values):
        content = np.asarray(values, np.int64)[:, None].view(np.uint8)
        return Examples(list(map(str, range(len(values)))), {"content": content}, "synthetic")

    return list(leaks({name: listed(values) for name, values in splits.items()}))


@pytest.mark.parametrize(
    ("seeds", "first", "second"),
    [
        ([5, 6, 5], "train", "test"),
        ([5, 5, 6], "train", "validation"),
        ([5, 6, 6], "validation", "test"),
    ],
)
def test_a_split_that_is_another_under_new_ids_trains_nothing(lab, seeds, first, second):
    write(CODE.replace("default_rng(seed)", f"default_rng({seeds}[seed])"))
    with pytest.raises(InputError, match=f"64 distinct {second} examples are also in the {first}"):
        prepared()
    assert "overlap" in follow(*load_tasks().values())[1]["ring"]
    assert lab.trials() == {}


@pytest.mark.parametrize("size", [5, 30, 200, 3000])
def test_independent_draws_pass_however_often_they_repeat(size):
    rng = np.random.default_rng(size)
    for kinds in (2, size // 2, size, 5 * size, 100 * size):
        for _ in range(10):
            for train, test in (rng.integers(kinds, size=(2, size)), rng.zipf(1.2, (2, size))):
                assert found(train=train, test=test[: 1 + size // rng.integers(1, 6)]) == []


def test_a_few_twins_pass_and_so_do_many_copies_of_one():
    assert found(train=range(5000), test=range(4990, 6000)) == []
    assert found(train=range(500), test=[0] * 100 + list(range(500, 600))) == []


def test_a_leak_is_found_if_it_is_a_part_of_the_split_or_lies_among_repeats():
    assert found(train=range(1000), test=range(980, 1180))
    repeating = np.random.default_rng(0).integers(500, size=500)
    assert found(train=repeating, test=repeating[:100])
