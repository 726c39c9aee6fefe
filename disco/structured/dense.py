"""A fully connected CRF over an image's pixels, as a layer."""

import math
import warnings

import torch
from torch import Tensor, nn

from disco.errors import InputError, NotFiniteError
from disco.structured import compiled
from disco.structured.lattice import Lattice


class DenseCRF(nn.Module):
    """A CRF layer that links every pixel with every other (Krähenbühl and Koltun, 2011).

    It sharpens a network's scores along the image's edges, and learns with that network.

    From Q = softmax(logits), each step sets

        Q_i = softmax(logits_i + Σ_m w_m μ_m Σ_j k_m(i, j) Q_j),

    where j runs over all pixels. The spatial kernel is a Gaussian in position, and the bilateral
    one in position and colour. Each is divided by √(Σ_l k(i, l) · Σ_l k(j, l)). Time and memory are
    linear in the pixels, whatever the widths.

    Args:
        num_labels: L.
        iterations: The number of steps.
        spatial_weight: w of the spatial kernel. Like the next four, it is where learning starts.
        bilateral_weight: w of the bilateral kernel.
        spatial_width: The spatial kernel's standard deviation, in pixels.
        bilateral_width: The bilateral kernel's, in pixels.
        colour_width: The bilateral kernel's, in levels of 0 to 255.

    Attributes:
        weights: (2,), spatial and bilateral.
        compatibility: (2, L, L), whose symmetric parts are the μ. It starts as the identity, which
            is Potts's model: positive entries attract.
        log_widths: (3,), in the order of the arguments. Training is faster with these frozen.

    Examples:
        >>> crf = DenseCRF(2)
        >>> logits = torch.tensor([1.0, 0.0]).view(1, 2, 1, 1).repeat(1, 1, 9, 9)
        >>> logits[0, 1, 4, 4] = 2  # One pixel of a plain image disagrees.
        >>> crf(logits, torch.zeros(1, 3, 9, 9)).argmax(1).unique()
        tensor([0])
    """

    def __init__(
        self,
        num_labels: int,
        *,
        iterations: int = 5,
        spatial_weight: float = 1.0,
        bilateral_weight: float = 2.0,
        spatial_width: float = 3.0,
        bilateral_width: float = 20.0,
        colour_width: float = 13.0,
    ) -> None:
        super().__init__()
        weights = [float(spatial_weight), float(bilateral_weight)]
        widths = [float(spatial_width), float(bilateral_width), float(colour_width)]
        if num_labels < 1 or iterations < 0 or not isinstance(iterations, int):
            raise InputError(
                f"num_labels must be positive and iterations a count, "
                f"not {num_labels} and {iterations}"
            )
        if not all(0 < width < math.inf for width in widths):
            raise InputError(f"the widths must be positive and finite, not {widths}")
        if not all(map(math.isfinite, weights)):
            raise InputError(f"the weights must be finite, not {weights}")
        if num_labels == 1:
            warnings.warn(
                "With one label, every marginal is 1. For a binary mask use DenseCRF(2), and pass "
                "a logit (B, 1, H, W) as torch.cat([torch.zeros_like(logit), logit], dim=1).",
                stacklevel=2,
            )
        self.num_labels, self.iterations = num_labels, iterations
        self.weights = nn.Parameter(torch.tensor(weights))
        self.compatibility = nn.Parameter(torch.eye(num_labels).repeat(2, 1, 1))
        self.log_widths = nn.Parameter(torch.tensor(widths).log())

    def forward(self, logits: Tensor, image: Tensor, mask: Tensor | None = None) -> Tensor:
        """Returns log-marginals (B, L, H, W), in at least single precision.

        Args:
            logits: (B, L, H, W). −inf forbids a label.
            image: (B, 3, H, W), in 0 to 255.
            mask: (B, H, W), false on padding. That affects no pixel, and keeps its own softmax.
        """
        image = torch.as_tensor(image, device=logits.device)
        self._check(logits, image, mask)
        dtype = torch.promote_types(logits.dtype, torch.float32)
        unary = logits.to(dtype).movedim(1, -1)
        mask = torch.ones_like(unary[..., 0], dtype=torch.bool) if mask is None else mask
        if mask.any():
            with torch.autocast(logits.device.type, enabled=False):
                rows, features = unary.flatten(0, 2), self._features(image.to(dtype), mask)
                if mask.all():
                    unary = self._mean_field(rows, *features).unflatten(0, mask.shape)
                else:
                    pixels = mask.flatten().nonzero()[:, 0]
                    scores = self._mean_field(rows.index_select(0, pixels), *features)
                    unary = rows.index_copy(0, pixels, scores).view(unary.shape)
        else:  # Workers that share a batch must all give each parameter a gradient.
            unary = unary + 0 * sum(parameter.sum() for parameter in self.parameters())
        return unary.movedim(-1, 1).contiguous().log_softmax(1)

    def _features(self, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each pixel's example, and its features for the two kernels, in units of their widths."""
        example, row, column = mask.nonzero().T
        position = torch.stack([column.to(image), row.to(image)], dim=1)
        colour = image[example, :, row, column]
        if not colour.isfinite().all():
            raise InputError("image must be finite")
        spatial, bilateral, colour_width = self.log_widths.to(image).exp()
        both = torch.cat([position / bilateral, colour / colour_width], dim=1)
        return example, position / spatial, both

    def _mean_field(self, unary: Tensor, example: Tensor, *features: Tensor) -> Tensor:
        if not unary.amax(1).isfinite().all():  # One such pixel would spread NaN to all.
            raise NotFiniteError("a pixel's logits hold NaN or +inf, or forbid every label")
        symmetric = (self.compatibility + self.compatibility.mT) / 2
        couplings = (self.weights[:, None, None] * symmetric).to(unary)
        if compiled.serves(unary.device):
            from disco.structured.compiled.mean_field import MeanField

            return MeanField.apply(unary, couplings, self.iterations, example, *features)
        scores, lattices = unary, [Lattice(each, example) for each in features]
        for _ in range(self.iterations):
            marginals, scores = scores.softmax(1), unary
            for lattice, coupling in zip(lattices, couplings, strict=True):
                scores = lattice(marginals, coupling).add_(scores)
        return scores

    def _check(self, logits: Tensor, image: Tensor, mask: Tensor | None) -> None:
        if logits.ndim != 4 or logits.shape[1] != self.num_labels:
            raise InputError(
                f"logits must have shape (B, {self.num_labels}, H, W), not {tuple(logits.shape)}"
            )
        count, _, *size = logits.shape
        if image.shape != (count, 3, *size):
            raise InputError(
                f"image must have shape {(count, 3, *size)}, as the logits call for, "
                f"not {tuple(image.shape)}"
            )
        if mask is not None and (mask.shape != (count, *size) or mask.dtype != torch.bool):
            raise InputError(
                f"mask must be boolean with shape {(count, *size)}, "
                f"not {mask.dtype} with {tuple(mask.shape)}"
            )
