"""The tagger of `docs/structured.md`, beside CRFsuite. It needs `ud-ewt` in DISCO_DATA."""

import os
import re
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import pycrfsuite
import torch
from harness import Pair

GUIDE = Path(__file__).parents[1] / "docs/structured.md"
SETTINGS = {"l2sgd": {"c2": 0.1, "max_iterations": 10}, "ap": {"max_iterations": 5}}
"""Its quickest way to a CRF of 94% on the development set; and its perceptron, which is no CRF."""


def tagger(_: int, algorithm: str) -> Pair:
    """Both have the same features, and only their training is timed."""
    reading, training, testing = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[
        :3
    ]
    torch.set_num_threads(1)  # As the peer has.
    guide: dict[str, Any] = {}
    with chdir(Path(os.environ["DISCO_DATA"], "ud-ewt")):
        exec(reading, guide)
        train, test = (
            [(list(guide["describe"](words)), tags) for words, tags in guide["read"](split)]
            for split in ("train", "test")
        )
    trainer, folder = (
        pycrfsuite.Trainer(algorithm, SETTINGS[algorithm], False),
        tempfile.TemporaryDirectory(),
    )
    for features, tags in train:
        trainer.append(features, tags)

    def check(*_: object) -> None:
        exec(testing, guide)
        theirs = pycrfsuite.Tagger()
        theirs.open(f"{folder.name}/model")
        right = [a == b for x, y in test for a, b in zip(theirs.tag(x), y, strict=True)]
        print(f"Words right: ours {guide['accuracy']:.2%}, CRFsuite {sum(right) / len(right):.2%}")

    def peer() -> None:
        trainer.train(f"{folder.name}/model")

    return Pair(f"CRFsuite, {algorithm}", 1, lambda: exec(training, guide), peer, check, repeats=3)
