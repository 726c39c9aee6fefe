"""Graphical models with learnable potentials: region graphs, inference and losses."""

from disco.structured.chain import ChainCRF
from disco.structured.dense import DenseCRF
from disco.structured.distribution import Distribution
from disco.structured.exact import infer_exact
from disco.structured.graph import RegionGraph
from disco.structured.inference import Inference, infer
from disco.structured.learning import hamming_prob_loss, score, structured_loss
from disco.structured.potentials import PairMlp, Table
from disco.structured.uai import read_uai

__all__ = [
    "ChainCRF",
    "DenseCRF",
    "Distribution",
    "Inference",
    "PairMlp",
    "RegionGraph",
    "Table",
    "hamming_prob_loss",
    "infer",
    "infer_exact",
    "read_uai",
    "score",
    "structured_loss",
]
