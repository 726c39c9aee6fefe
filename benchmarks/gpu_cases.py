"""One batch of each kind of work that `gpu.py` checks and times, at the sizes of `paper`."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor, nn

import disco
from disco import structured
from disco.generative.cgan import Critic, adversarial_loss
from disco.hands.augmentation import NUM_DRAWS, Augmentation
from disco.hands.metrics import sample_metrics
from disco.hands.network import Architecture, hand_network
from disco.hands.voting import VotingArchitecture, VotingNet
from disco.keypoints import network as keypoints
from disco.keypoints.backbones import Backbone
from disco.structured import backbones
from disco.structured.passing import Schedule
from disco.tabular.model.network import TableNet


class Case(NamedTuple):
    """`compute(model, *inputs)` gives values, and through their mean any gradients."""

    model: nn.Module
    inputs: list[Tensor]
    compute: Callable[..., Tensor]


def cases(small: bool) -> Iterator[tuple[str, Case]]:
    def batch(size: int) -> int:
        return 2 if small else size

    torch.manual_seed(0)
    paper = hand_network(Architecture(initial_std=None))
    yield "The paper's network: 256 frames", sampler(paper, (batch(256), 1, 128, 128), 2, 42)
    modern = VotingNet(VotingArchitecture((48, 96, 192, 192), 2, 512, 64), 14)
    yield "The voting network: 64 frames", sampler(modern, (batch(64), 1, 128, 128), 8, 42)
    yield "Augmenting those", augmenting(batch(64))
    inputs = [torch.randn(batch(256), *shape) for shape in ((648,), (1, 42), (42,))]
    critic = Case(Critic(648, 42, 1024), inputs, partial(adversarial_loss, penalty=1.0))
    yield "The cGAN's critic", critic
    inputs = [50 * torch.randn(batch(64), *shape) for shape in ((100, 42), (42,))]
    metrics = Case(nn.Module(), inputs, lambda _, *given: sample_metrics(*given)["mejee"])
    yield "The hand metrics: 64 frames × 100 samples", metrics
    sizes, backbone = keypoints.Architecture(96, 2, 3, 256, 32), Backbone("dinov2", 14, 9)
    net = keypoints.KeypointNet("disco", 14, backbone, sizes)
    yield "Keypoints: 32 views", sampler(net, (batch(32), 14, 14, backbone.channels), 8, 28)
    yield "A table: 256 rows", table(50 if small else 256)
    words, tags = (
        structured.RegionGraph.chain(5, 26, order=2),
        structured.RegionGraph.complete(38, 2),
    )
    for schedule in ("sequential", "parallel"):
        yield f"100 words, one {schedule} sweep", passing(words, batch(100), schedule)
        yield f"64 images' tags, one {schedule} sweep", passing(tags, batch(64), schedule)
    yield "`Distribution`: 100 words", graphical(words, batch(100), exact_loss)
    inputs = [torch.randn(batch(32), 128, 17), torch.randint(17, (batch(32), 128))]
    chain = Case(structured.ChainCRF(17), inputs, lambda crf, x, y: crf(x).log_prob(y))
    yield "`ChainCRF`: 32 × 128 tokens", chain
    if find_spec("torchvision") and not small:
        for title, net, shape in (
            ("AlexNet: 64 images", backbones.backbone("alexnet"), (64, 3, 224, 224)),
            ("VGG-16: 2 images of 320 × 320", backbones.map_backbone("vgg16"), (2, 3, 320, 320)),
        ):
            yield title, Case(net, [255 * torch.rand(shape)], lambda net, images: net(images))
    side = 16 if small else 500
    inputs = [torch.randn(2, 21, side, side), 60 * torch.rand(2, 3, side, side)]
    dense = Case(structured.DenseCRF(21), inputs, lambda crf, *given: crf(*given)[:, 0])
    yield "`DenseCRF`: 2 images of 500 × 500", dense


def sampler(net: disco.DiscoNet, shape: tuple[int, ...], samples: int, outputs: int) -> Case:
    noise = 2 * torch.rand(shape[0], samples, net.noise_size) - 1
    inputs = [torch.rand(shape), noise, torch.rand(shape[0], outputs)]
    return Case(net, inputs, lambda net, x, noise, y: disco.energy_score(net(x, noise), y))


def augmenting(size: int) -> Case:
    """It compares each crop's mean, since rounding may move a point to the next pixel."""
    crops, centres = (2 * torch.rand(size, 128, 128)).clamp(max=1), torch.full((size, 3), 700.0)
    inputs = [crops, torch.rand(size, 42), centres, torch.full((size,), 300.0)]
    apply = Augmentation(60, 25, 0.2, 15, mirror=True).apply
    draws = torch.rand(size, NUM_DRAWS)
    return Case(nn.Module(), [*inputs, draws], lambda _, *given: apply(*given)[0].mean((1, 2)))


def table(size: int) -> Case:
    numbers, categories = torch.randn(size, 8).double(), torch.randint(3, (size, 1)).short()
    data = {"numbers": numbers, "categories": categories, "target": numbers[:, :2].square()}
    net = TableNet.for_data(data, 96, torch.Generator().manual_seed(0))

    def loss(net: nn.Module, numbers: Tensor, codes: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        return disco.energy_score(net({"numbers": numbers, "categories": codes}, noise), y)

    return Case(net, [*data.values(), 2 * torch.rand(size, 4, net.noise_size) - 1], loss)


def passing(graph: structured.RegionGraph, size: int, schedule: Schedule) -> Case:
    options = {"max_sweeps": 1, "schedule": schedule, "validate": False}
    return graphical(graph, size, lambda *given: structured.structured_loss(*given, **options)[0])


def exact_loss(
    graph: structured.RegionGraph, potentials: dict[str, Tensor], truth: Tensor
) -> Tensor:
    return -structured.Distribution(graph, potentials).log_prob(truth)


def graphical(graph: structured.RegionGraph, size: int, loss: Callable[..., Tensor]) -> Case:
    count, labels = len(graph.cardinalities), graph.cardinalities[0]
    shapes = {name: (1, len(each), *graph.shapes[name]) for name, each in graph.groups.items()}
    tables = nn.ParameterDict({name: torch.randn(shape) / 3 for name, shape in shapes.items()})

    def compute(tables: nn.ParameterDict, unary: Tensor, truth: Tensor) -> Tensor:
        return loss(graph, {**tables, "unary": tables["unary"] + unary}, truth)

    inputs = [torch.randn(size, count, labels), torch.randint(labels, (size, count))]
    return Case(tables, inputs, compute)
