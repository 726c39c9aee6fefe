"""Counts how many of a table's rows a model has learnt from, without being able to name one."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor, nn

from disco.training.batches import Batch
from disco.training.splits import hash_rows

_BITS_A_ROW = 4
"""So few that over a fifth of all other rows match too, and a single match proves nothing."""
_CHANCE = 0.001


class Seen(nn.Module):
    """A Bloom filter: each training row has set one of its `bits`, by a hash of all its values."""

    bits: Tensor

    def __init__(self, bits: Tensor) -> None:
        super().__init__()
        self.register_buffer("bits", bits)

    @classmethod
    def from_rows(cls, data: Batch) -> Self:
        keys = np.unique(_keys(data))
        bits = np.zeros(_BITS_A_ROW * len(keys), bool)
        bits[keys % len(bits)] = True
        return cls(torch.from_numpy(bits))

    def share(self, data: Batch) -> float:
        """An estimate of the share of these rows that are training rows.

        It is exactly 1 if all are, and 0 unless far more match than would by chance.
        """
        keys, counts = np.unique(_keys(data), return_counts=True)
        bits = self.bits.numpy()
        matches, chance = bits[keys % len(bits)], bits.mean()
        if stats.binom.sf(matches.sum() - 1, len(keys), chance) > _CHANCE:
            return 0.0
        return max(0.0, float(1 - np.average(~matches, weights=counts) / (1 - chance)))


def _keys(data: Batch) -> NDArray:
    """In single precision, since another file format or CPU may change a number's last digits."""
    parts = (
        data[name].float().nan_to_num(torch.pi) for name in ("numbers", "categories", "target")
    )
    return hash_rows([(each + 0.0).numpy(force=True) for each in parts])  # Never −0.
