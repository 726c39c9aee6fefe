"""A photograph with a label for each pixel, fitted onto a canvas that all examples share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError
from disco.images import SIDEWAYS, open_image, read_header, read_photograph, read_upright

if TYPE_CHECKING:
    from PIL.Image import Image

IGNORED = 255
_PADDING = (124, 116, 104)
"""ImageNet's mean colour, which a backbone sees as zero."""


@dataclass(frozen=True)
class Segmented:
    """The files of one example.

    Attributes:
        labels: A palette or grey picture of the photograph's size.
        ignored: The value that marks a pixel without a label there.
    """

    photograph: Path
    labels: Path
    num_labels: int
    ignored: int = IGNORED

    def read(self, height: int, width: int) -> dict[str, NDArray]:
        """`image` (3, H, W), `labels` (H, W), and a `mask` that is false on the padding.

        It lies at the top left. It is shrunk if it does not fit, and keeps its proportions.
        """
        from PIL import Image

        photograph = self._photograph()
        labels = Image.fromarray(self._labels(photograph.size))
        scale = min(1, height / photograph.height, width / photograph.width)
        across, down = (max(1, round(scale * side)) for side in photograph.size)
        image = Image.new("RGB", (width, height), _PADDING)
        image.paste(photograph.resize((across, down), Image.Resampling.BILINEAR))
        padded = Image.new("L", (width, height), IGNORED)
        padded.paste(labels.resize((across, down), Image.Resampling.NEAREST))
        return {
            "image": np.asarray(image).transpose(2, 0, 1),
            "labels": np.asarray(padded),
            "mask": np.outer(np.arange(height) < down, np.arange(width) < across),
        }

    def _photograph(self) -> "Image":
        """Upright or as stored, whichever its labels were drawn on."""
        size, orientation = read_header(self.photograph)
        if orientation == 1:
            return read_photograph(self.photograph, "RGB")
        if orientation not in SIDEWAYS or size[0] == size[1]:
            raise InputError(
                f"{self.photograph} has an EXIF orientation, and its size does not show whether "
                f"{self.labels} obeys it. Save it without one, the same way up as its labels."
            )
        with open_image(self.labels) as labels:
            is_upright = labels.size == size
        if is_upright:
            return read_upright(self.photograph)
        return read_photograph(self.photograph, "RGB")

    def _labels(self, size: tuple[int, int]) -> NDArray[np.uint8]:
        with open_image(self.labels) as file:
            if len(file.getbands()) > 1:
                raise InputError(f"{self.labels} must be a palette or grey image, not {file.mode}")
            if file.size != size:
                raise InputError(
                    f"{self.labels} is {file.width} × {file.height}, "
                    f"but {self.photograph} is {size[0]} × {size[1]}"
                )
            values = np.asarray(file).astype(np.int64)
        known = values != self.ignored
        if (wrong := values[known & ((values < 0) | (values >= self.num_labels))]).size:
            raise InputError(
                f"{self.labels} holds the label {wrong[0]}. "
                f"Labels are 0 to {self.num_labels - 1}, or {self.ignored} to ignore a pixel."
            )
        return np.where(known, values, IGNORED).astype(np.uint8)
