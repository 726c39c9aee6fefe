"""Word recognition with a chain of letters: the 50 words, and Taskar's handwritten ones."""

from dataclasses import replace

from disco_pipelines.api import Experiment
from disco_pipelines.experiments.words import composed, handwritten
from disco_pipelines.experiments.words.grid import OcrSettings, WordSettings, rows
from disco_pipelines.experiments.words.scoring import extras, score

__all__ = ["EXPERIMENT", "OCR"]

EXPERIMENT = Experiment(
    settings=WordSettings,
    sources=composed.sources,
    prepare=composed.prepare,
    stand_in=composed.stand_in,
    preparing=composed.preparing,
    rows=rows,
    score=score,
    extras=extras,
    reporting=f"{__name__}.reporting:REPORTING",
    gpu_share=0,  # Its steps are too small to keep a GPU busy.
)
OCR = replace(
    EXPERIMENT,
    settings=OcrSettings,
    sources=handwritten.sources,
    prepare=handwritten.prepare,
    stand_in=handwritten.stand_in,
    preparing=None,
)
