"""Mean-field over all pairs of pixels, written out, and pictures to try it on."""

import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from torch.nn import functional


def exact_marginals(crf, logits, image):
    """(L, H, W) for one picture, with the N × N kernels."""
    position = np.indices(image.shape[1:]).reshape(2, -1).T
    colour, unary = (each.flatten(1).T.double().numpy() for each in (image, logits))
    spatial, bilateral, colour_width = crf.log_widths.exp().tolist()
    kernels = []
    for features in (position / spatial, np.hstack([position / bilateral, colour / colour_width])):
        kernel = np.exp(-cdist(features, features, "sqeuclidean") / 2)
        kernels.append(kernel / np.sqrt(np.outer(kernel.sum(1), kernel.sum(1))))
    marginals, matrices = softmax(unary, 1), crf.compatibility.numpy(force=True)
    for _ in range(crf.iterations):
        terms = zip(crf.weights.tolist(), kernels, matrices, strict=True)
        marginals = softmax(unary + sum(w * k @ marginals @ (m + m.T) / 2 for w, k, m in terms), 1)
    return torch.from_numpy(marginals.T.reshape(logits.shape))


def coarse_logits(labels, num_labels, seed, stride=8):
    """What a network might give: the truth at a coarse grid, with noise, upsampled."""
    scores = functional.one_hot(labels.long().clamp(max=num_labels - 1), num_labels)
    coarse = functional.avg_pool2d(scores.permute(2, 0, 1)[None].float(), stride)
    noise = torch.randn(coarse.shape, generator=torch.Generator().manual_seed(seed))
    return functional.interpolate(3 * coarse + noise, labels.shape, mode="bilinear")[0]
