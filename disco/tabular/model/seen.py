"""Counts how many of a table's rows a model has learnt from, without storing them."""

from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor, nn

from disco.training.batches import Batch

_BITS_A_ROW = 4
"""So few that over a fifth of all other rows match too."""
_CHANCE = 0.001
_INPUTS = ("numbers", "categories")


class SeenRows(nn.Module):
    """A Bloom filter of the training rows' inputs. Hashing the targets too would let them leak.

    Attributes:
        bits: Each row has set one.
        repeats: The share of rows whose inputs another has too, as a new row's then may.
        checksum: Of the whole table, with its targets.
    """

    def __init__(self, bits: Tensor, repeats: Tensor, checksum: Tensor) -> None:
        super().__init__()
        if bits.dtype != torch.bool or bits.ndim != 1 or not bits.any():
            raise ValueError("the filter of seen rows is damaged")
        self.bits, self.repeats, self.checksum = map(nn.Buffer, (bits, repeats, checksum))

    @classmethod
    def from_rows(cls, data: Batch) -> Self:
        keys, counts = np.unique(_keys(data, _INPUTS), return_counts=True)
        bits = np.zeros(_BITS_A_ROW * len(keys), bool)
        bits[keys % len(bits)] = True
        repeats = counts[counts > 1].sum() / counts.sum()
        return cls(torch.from_numpy(bits), torch.tensor(repeats), torch.tensor(_checksum(data)))

    def share(self, data: Batch) -> float:
        """Estimates the share of these rows that are training rows.

        It is exactly 1 for a copy of the table, and 0 unless far more match than would by chance.
        """
        if _checksum(data) == self.checksum.item():
            return 1.0
        keys, counts = np.unique(_keys(data, _INPUTS), return_counts=True)
        bits = self.bits.numpy()
        misses, usual = ~bits[keys % len(bits)], (1 - bits.mean()) * (1 - self.repeats.item())
        # The repeats are an estimate too, and get two standard errors of room.
        margin = 2 * np.sqrt(2 * self.repeats.item() * _BITS_A_ROW / len(bits))
        if stats.binom.cdf(misses.sum(), len(keys), max(0, usual - margin)) > _CHANCE:
            return 0.0
        return max(0.0, float(1 - np.average(misses, weights=counts) / usual))


def _checksum(data: Batch) -> int:
    return int(_keys(data, (*_INPUTS, "target")).view(np.int64).sum())


def _keys(data: Batch, names: tuple[str, ...]) -> NDArray:
    """Hashes each row in single precision, as another format or CPU may change the last digits."""
    parts = (data[name].float().nan_to_num(torch.pi) + 0.0 for name in names)  # Never −0.
    table = pd.DataFrame(torch.cat(list(parts), dim=1).numpy(force=True))
    return pd.util.hash_pandas_object(table, index=False).to_numpy()
