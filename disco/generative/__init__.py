"""Models that sample from p(y | x)."""
