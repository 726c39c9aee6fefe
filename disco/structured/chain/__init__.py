"""A linear-chain CRF: the layer, the distribution that it returns, and the sums behind that."""

from disco.structured.chain.layer import ChainCRF

__all__ = ["ChainCRF"]
