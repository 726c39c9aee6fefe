"""One MLP for the letters at all positions, under a chain."""

import itertools

from torch import Tensor, nn
from torch.nn import functional

from disco.structured.graph import RegionGraph
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.experiments.structured.model import StructuredModel, StructuredTrial

NUM_LETTERS = 26


class WordTrial(StructuredTrial):
    """A trial of word recognition. With no hidden layer, the model is log-linear."""

    length: int
    pixels: int
    hidden_sizes: list[int]
    order: int = 0

    def build(self) -> StructuredModel:
        graph = RegionGraph.chain(self.length, NUM_LETTERS, order=self.order)
        letters = Letters(self.pixels, self.hidden_sizes)
        return self.with_speeds(StructuredModel(self, graph, letters, shared_tables=True))


class Letters(nn.Module):
    def __init__(self, pixels: int, hidden_sizes: list[int]) -> None:
        super().__init__()
        sizes = [pixels, *hidden_sizes]
        hidden = ((nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(sizes))
        self.layers = nn.Sequential(*itertools.chain(*hidden), nn.Linear(sizes[-1], NUM_LETTERS))

    def forward(self, batch: Batch, _: Noise) -> Tensor:
        images, mask = batch["images"].flatten(2), batch.get("mask")
        if mask is None or not mask.is_cpu:  # To skip the padding, a GPU's host would have to wait.
            return self._scores(images)
        scores = self._scores(images[mask])
        return scores.new_zeros(*mask.shape, NUM_LETTERS).index_put((mask,), scores)

    def _scores(self, images: Tensor) -> Tensor:
        return self.layers(functional.layer_norm(images.float(), images.shape[-1:]))
