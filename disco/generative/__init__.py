"""Models that sample from p(y | x)."""

from disco.generative.disconet import DiscoNet

__all__ = ["DiscoNet"]
