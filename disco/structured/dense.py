"""A fully connected CRF over an image's pixels, as a layer."""

import math

import torch
from torch import Tensor

from disco.errors import InputError, NotFiniteError
from disco.structured import compiled
from disco.structured.lattice import Lattice
from disco.structured.meta_device import Initialised
from disco.structured.operators import as_tensor, is_recording, operator

_NEAR_BLACK = 3
"""In levels of 0 to 255. A normalised image has a deviation of about 1."""


class DenseCRF(Initialised):
    """A CRF layer that links every pixel with every other (Krähenbühl and Koltun, 2011).

    It sharpens a network's scores along the image's edges, and learns with that network.

    From Q = softmax(logits), each step sets

        Q_i = softmax(logits_i + Σ_m w_m μ_m Σ_j k_m(i, j) Q_j),

    where j runs over all pixels. The spatial kernel is a Gaussian in position, and the bilateral
    one in position and colour. Each is divided by √(Σ_l k(i, l) · Σ_l k(j, l)). Time and memory are
    linear in the pixels, whatever the widths.

    Args:
        num_labels: L, at least 2.
        iterations: The number of steps.
        spatial_weight: w of the spatial kernel. Like the next four, it is where learning starts.
        bilateral_weight: w of the bilateral kernel.
        spatial_width: The spatial kernel's standard deviation, in pixels.
        bilateral_width: The bilateral kernel's, in pixels.
        colour_width: The bilateral kernel's, in the image's units. The default suits 0 to 255.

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

    weights: Tensor
    compatibility: Tensor
    log_widths: Tensor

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
            raise InputError(
                "with one label, every marginal is 1. For a binary mask use DenseCRF(2), and pass "
                "a logit (B, 1, H, W) as torch.cat([torch.zeros_like(logit), logit], dim=1)."
            )
        self.num_labels, self.iterations = num_labels, iterations
        self._new_parameter("weights", torch.tensor(weights, device="cpu"))
        self._new_parameter("compatibility", torch.eye(num_labels, device="cpu").repeat(2, 1, 1))
        self._new_parameter("log_widths", torch.tensor(widths, device="cpu").log())

    def forward(self, logits: Tensor, image: Tensor, mask: Tensor | None = None) -> Tensor:
        """Returns log-marginals (B, L, H, W), in at least single precision.

        Args:
            logits: (B, L, H, W). −inf forbids a label.
            image: (B, 3, H, W), in 0 to 255. One on another scale, such as 0 to 1, is refused
                unless `colour_width` suits it.
            mask: (B, H, W), false on padding. That affects no pixel, and keeps its own softmax.
        """
        if logits.ndim != 4:  # The other checks lie where a traced model makes them too.
            raise InputError(f"logits must have four axes (B, L, H, W), not {tuple(logits.shape)}")
        dtype = torch.promote_types(logits.dtype, torch.float32)
        mask = torch.ones_like(logits[:, 0], dtype=torch.bool) if mask is None else mask
        symmetric = (self.compatibility + self.compatibility.mT) / 2
        couplings = (self.weights[:, None, None] * symmetric).to(dtype)
        widths = self.log_widths.to(dtype).exp()
        inputs = [logits.to(dtype), as_tensor(image).to(logits.device), mask, couplings, widths]
        if is_recording():
            return _recorded(inputs, "log_marginals", self.iterations)[0]
        return _log_marginals(inputs, self.iterations)


def _log_marginals(inputs: list[Tensor], iterations: int) -> Tensor:
    """The work of `DenseCRF.forward`, and the body of the operator `disco::dense_crf`."""
    logits, image, mask, couplings, widths = inputs
    _check_shapes(logits, image, mask, couplings.shape[1])
    unary = logits.movedim(1, -1)
    if mask.any():
        with torch.autocast(logits.device.type, enabled=False):
            rows, features = unary.flatten(0, 2), _features(image, mask, widths)
            if mask.all():
                unary = _mean_field(rows, couplings, iterations, *features).unflatten(0, mask.shape)
            else:
                pixels = mask.flatten().nonzero()[:, 0]
                scores = _mean_field(rows.index_select(0, pixels), couplings, iterations, *features)
                unary = rows.index_copy(0, pixels, scores).view(unary.shape)
    else:  # Workers that share a batch must all give each parameter a gradient.
        unary = unary + 0 * (couplings.sum() + widths.sum())
    return unary.movedim(-1, 1).contiguous().log_softmax(1)


_recorded = operator(
    "dense_crf",
    lambda inputs, _, iterations: [_log_marginals(inputs, iterations)],
    lambda inputs, *_: [inputs[0].new_empty(inputs[0].shape)],
)


def _check_shapes(logits: Tensor, image: Tensor, mask: Tensor, num_labels: int) -> None:
    if logits.ndim != 4 or logits.shape[1] != num_labels:
        raise InputError(
            f"logits must have shape (B, {num_labels}, H, W), not {tuple(logits.shape)}"
        )
    count, _, *size = logits.shape
    if image.shape != (count, 3, *size):
        raise InputError(
            f"image must have shape {(count, 3, *size)}, as the logits call for, "
            f"not {tuple(image.shape)}"
        )
    if mask.shape != (count, *size) or mask.dtype != torch.bool:
        raise InputError(
            f"mask must be boolean with shape {(count, *size)}, "
            f"not {mask.dtype} with {tuple(mask.shape)}"
        )


def _features(image: Tensor, mask: Tensor, widths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's example, and its features for the two kernels, in units of their widths."""
    example, row, column = mask.nonzero().T
    position = torch.stack([column.to(widths), row.to(widths)], dim=1)
    colour = image.to(widths)[example, :, row, column]
    spatial, bilateral, colour_width = widths
    if image.dtype != torch.uint8:  # Bytes leave no doubt about their scale.
        _check_colours(colour.detach(), colour_width.item())
    both = torch.cat([position / bilateral, colour / colour_width], dim=1)
    return example, position / spatial, both


def _check_colours(colours: Tensor, width: float) -> None:
    """Refuses a scale on which the kernel takes all colours (N, 3) as alike, or all as unlike."""
    lowest, highest = (end.item() for end in colours.aminmax())
    if not math.isfinite(highest - lowest):
        raise InputError("image must be finite")
    too_wide = highest - lowest > max(1000 if width > 2 else 20, 100 * width)
    if too_wide or (width > 2 and _is_scaled_down(colours, lowest, highest)):
        raise InputError(
            f"the image's values run from {lowest:.3g} to {highest:.3g}, on which a colour_width "
            f"of {width:.3g} would find no edges. Pass the image in 0 to 255, without normalising "
            "it, or give colour_width in its units: 0.05 suits 0 to 1."
        )


def _is_scaled_down(colours: Tensor, lowest: float, highest: float) -> bool:
    """Whether they look like 0 to 1, or normalised. A blank or a dark image does not."""
    if lowest >= 0 and highest > _NEAR_BLACK:
        return False
    if colours.square().mean() > _NEAR_BLACK**2 or (colours == colours[0]).all():
        return False
    return lowest < 0 or highest <= 1 or not torch.equal(colours, colours.round())


def _mean_field(
    unary: Tensor, couplings: Tensor, iterations: int, example: Tensor, *features: Tensor
) -> Tensor:
    """Returns the scores (N, L) of the unmasked pixels, after the iterations."""
    if not unary.amax(1).isfinite().all():  # One such pixel would spread NaN to all.
        raise NotFiniteError("a pixel's logits hold NaN or +inf, or forbid every label")
    if compiled.supports(unary.device):
        from disco.structured.compiled.mean_field import MeanField

        return MeanField.apply(unary, couplings, iterations, example, *features)
    scores, lattices = unary, [Lattice(kernel, example) for kernel in features]
    for _ in range(iterations):
        marginals, scores = scores.softmax(1), unary
        for lattice, coupling in zip(lattices, couplings, strict=True):
            scores = lattice(marginals, coupling).add_(scores)
    return scores
