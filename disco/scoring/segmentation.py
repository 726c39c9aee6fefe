"""Scores for a label at each pixel."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from disco.errors import InputError


def confusion_matrices(truth: Tensor, predicted: Tensor, num_labels: int) -> Tensor:
    """(B, L, L): the pixels by their true and predicted label. Any other truth is ignored."""
    if truth.shape != predicted.shape or ((predicted < 0) | (predicted >= num_labels)).any():
        raise InputError(f"predicted must have the truth's shape, and labels below {num_labels}")
    truth = truth.long().where(truth >= 0, num_labels).clamp(max=num_labels)
    counts = truth.new_zeros(len(truth), (num_labels + 1) * num_labels, dtype=torch.int64)
    cells = (truth * num_labels + predicted).flatten(1)
    counts.scatter_add_(1, cells, torch.ones_like(cells))
    return counts.view(len(truth), -1, num_labels)[:, :-1]


def near_boundary(truth: Tensor, mask: Tensor, radius: int) -> Tensor:
    """(B, H, W): whether a different value lies at most `radius` rows and columns away.

    The ignored value counts, as VOC outlines its objects with it. Padding does not.
    """
    both = torch.stack([truth.float(), -truth.float()], 1).where(mask[:, None], -torch.inf)
    for size in ((2 * radius + 1, 1), (1, 2 * radius + 1)):
        both = max_pool2d(both, size, 1, (size[0] // 2, size[1] // 2))
    return mask & (both.sum(1) > 0)
