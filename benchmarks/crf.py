"""The dense CRF on a photograph, beside pydensecrf2, which has no gradients."""

import numpy as np
import torch
from harness import Pair
from PIL import Image
from pydensecrf.densecrf import DenseCRF2D
from sklearn.datasets import load_sample_image

from disco.structured import DenseCRF

LABELS = 11


def dense_crf(scale: int, backward: bool) -> Pair:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # As the peer has.
    width, height = round(480 * scale**0.5), round(360 * scale**0.5)
    colours = np.array(Image.fromarray(load_sample_image("china.jpg")).resize((width, height)))
    coarse = 2 * torch.randn(1, LABELS, height // 8, width // 8)
    logits = torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear")
    image, crf = torch.tensor(colours).permute(2, 0, 1)[None], DenseCRF(LABELS)
    energies, labels = -logits[0].flatten(1).numpy(), logits.argmax(1)
    logits.requires_grad_()

    @torch.set_grad_enabled(backward)
    def ours() -> np.ndarray:
        found = crf(logits, image)
        if backward:
            torch.nn.functional.nll_loss(found, labels).backward()
        return found[0].detach().flatten(1).numpy()

    def peer() -> np.ndarray:
        theirs = DenseCRF2D(width, height, LABELS)
        theirs.setUnaryEnergy(energies)
        theirs.addPairwiseGaussian(sxy=3, compat=1)
        theirs.addPairwiseBilateral(sxy=20, srgb=13, rgbim=colours, compat=2)
        return np.asarray(theirs.inference(5))

    def check(found: np.ndarray, wanted: np.ndarray) -> None:
        np.testing.assert_array_less(0.999, np.mean(found.argmax(0) == wanted.argmax(0)))

    return Pair("pydensecrf2, forward", 0.5 if backward else 1.5, ours, peer, check)
