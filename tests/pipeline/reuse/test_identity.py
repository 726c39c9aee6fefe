"""Which edits change the hash that identifies a trial's code, and which must not."""

import importlib
import sys

import pytest

from disco_pipelines.reuse.identity import hash_computation

MODEL = """
import lab.setup
from lab.parts import Sizes, loss
from lab import parts

class Trial:
    sizes: "Sizes"

    def step(self, x: float, limit=parts.LIMIT):
        where = f"at {x}"
        if x > limit:
            raise ValueError(f"too large {where}")
        print("one step", end="")
        return [loss(x) for x in parts.x] + [parts.REGISTRY["a"]()]

def score(x):
    return 2 * x
"""
PARTS = """
from math import sqrt

LIMIT, REGISTRY = 3, {}
x = [1]
COLOUR = "red"

class Sizes:
    width = 8

def register(function):
    REGISTRY["a"] = function

@register
def layer():
    return 5

def loss(a):
    '''A loss.'''
    assert a, "not zero"
    return sqrt(a) + len("two words")
"""


@pytest.fixture
def hashed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "lab").mkdir()

    def hashed(old="", new="", module="parts"):
        files = {"__init__": "", "setup": "import random\nrandom.seed(0)\n"}
        for name, text in (files | {"model": MODEL, module: PARTS}).items():
            text = text.replace(old, new).replace("parts", module)
            (tmp_path / f"lab/{name}.py").write_text(text)
        importlib.invalidate_caches()
        try:
            return hash_computation(importlib.import_module("lab.model").Trial)
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
                del sys.modules[name]

    return hashed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("too large", "over the limit"),
        ("{where}", "at {where}"),
        ("not zero", "zero"),
        ("one step", "a step"),
        ('"one step"', '"step %s" % x'),
        ("A loss.", "Other words."),
        ("x: float", "x: int"),
        ("loss", "objective"),
        ("Trial:", "Trial:  # Why."),
        ('"red"', '"blue"'),
        ("2 * x", "3 * x"),
        ("parts.LIMIT", "lab.parts.LIMIT"),
    ],
)
def test_words_names_and_unused_code_do_not_count(hashed, old, new):
    assert old in MODEL + PARTS
    assert hashed(old, new).sha256 == hashed().sha256


def test_a_module_may_move(hashed):
    assert hashed(module="elsewhere").sha256 == hashed().sha256


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("sqrt(a)", "sqrt(2 * a)", "lab.parts.loss"),
        ("import sqrt", "import exp as sqrt", "lab.parts.loss"),
        ("two words", "three words", "lab.parts.loss"),
        ("= 3, {}", "= 4, {}", "lab.parts.LIMIT"),
        ("x = [1]", "x = [2]", "lab.parts.x"),
        ("width = 8", "width = 9", "lab.parts.Sizes"),
        ("return 5", "return 6", "lab.parts on import"),
        ("seed(0)", "seed(1)", "lab.setup on import"),
        ("x > limit", "x >= limit", "lab.model.Trial"),
        ("at {x}", "for the value {x}", "lab.model.Trial"),
    ],
)
def test_whatever_is_computed_counts_and_is_named(hashed, old, new, named):
    before, after = hashed(), hashed(old, new)
    assert after.sha256 != before.sha256
    assert after.parts[named] != before.parts[named]


def test_a_name_that_is_looked_up_at_run_time_brings_in_its_whole_module(hashed):
    lookup = "parts.x", 'getattr(parts, "COLOUR")'
    assert "lab.parts.COLOUR" in hashed(*lookup).parts
    for other in ('globals()["COLOUR"]', "sys.modules[__name__]", "Sizes.__subclasses__()"):
        assert "lab.parts.COLOUR" in hashed("sqrt(a)", other).parts


@pytest.mark.parametrize(
    "code",
    [
        "FLAG = {}\nif FLAG:\n    from math import sqrt\nelse:\n    from math import exp as sqrt",
        "from math import sqrt\nimport random\n_ = random.seed({})",
        "from math import sqrt\nclass Base:\n    def __init_subclass__(cls): pass\n"
        "class Registered(Base):\n    size = {}",
    ],
)
def test_what_decides_an_import_or_acts_on_import_counts(hashed, code):
    first, second = (hashed("from math import sqrt", code.format(value)) for value in (0, 1))
    assert first.sha256 != second.sha256
