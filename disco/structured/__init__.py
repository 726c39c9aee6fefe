"""Graphical models with learnable potentials: graphs, inference, losses and heads."""

from disco.structured.chain import ChainCRF
from disco.structured.dense import DenseCRF
from disco.structured.distribution import Distribution
from disco.structured.graph import RegionGraph
from disco.structured.heads import (
    ChainHead,
    DiscoHead,
    Head,
    IndependentHead,
    IsingHead,
    PairwiseHead,
)
from disco.structured.inference import Inference, infer, infer_exact
from disco.structured.learning import PairMlp, Table, hamming_prob_loss, score, structured_loss
from disco.structured.uai import read_uai

__all__ = [
    "ChainCRF",
    "ChainHead",
    "DenseCRF",
    "DiscoHead",
    "Distribution",
    "Head",
    "IndependentHead",
    "Inference",
    "IsingHead",
    "PairMlp",
    "PairwiseHead",
    "RegionGraph",
    "Table",
    "hamming_prob_loss",
    "infer",
    "infer_exact",
    "read_uai",
    "score",
    "structured_loss",
]
