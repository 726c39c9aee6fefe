"""Word recognition with a chain of letters: the 50 words, and Taskar's handwritten ones."""

from dataclasses import replace

from disco_pipelines.api import Experiment
from disco_pipelines.experiments.words import data
from disco_pipelines.experiments.words.experiment import (
    OcrSettings,
    WordSettings,
    extras,
    rows,
    score,
)

__all__ = ["EXPERIMENT", "OCR"]

EXPERIMENT = Experiment(
    settings=WordSettings,
    sources=data.word_sources,
    prepare=data.prepare_words,
    stand_in=data.word_stand_in,
    preparing=data.preparing_words,
    rows=rows,
    score=score,
    extras=extras,
    reporting=f"{__name__}.report:REPORTING",
    gpu_share=0,  # Its steps are too small to keep a GPU busy.
)
OCR = replace(
    EXPERIMENT,
    settings=OcrSettings,
    sources=data.ocr_sources,
    prepare=data.prepare_ocr,
    stand_in=data.ocr_stand_in,
    preparing=None,
)
