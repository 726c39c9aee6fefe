"""Check each model family on a GPU against the CPU, then time training: `make bench-gpu`.

It needs torch, NumPy, SciPy and h5py alone: `PYTHONPATH=. python benchmarks/gpu.py`.
"""

import argparse
import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from harness import HEADING, compare
from torch import Tensor, nn
from training import steps

import disco
from disco import structured
from disco.generative.cgan import Critic, adversarial_loss
from disco.generative.crossfit import TableFit
from disco.hands.network import Architecture, hand_network
from disco.hands.residual import ResidualArchitecture, residual_network

Case = tuple[nn.Module, list[Tensor], Callable[..., Tensor]]
SETTINGS: dict[str, dict[str, Any]] = {
    "float32": {},
    "bfloat16": {"precision": "bfloat16"},
    "graph": {"cuda_graph": True},
    "graph, bfloat16": {"cuda_graph": True, "precision": "bfloat16"},
}
TARGET_FRAMES = 250_000


def hands(net: disco.DiscoNet) -> Case:
    inputs = [torch.rand(8, 1, 128, 128), torch.rand(8, 4, net.noise_size), torch.rand(8, 42)]
    return net, inputs, lambda net, x, noise, y: disco.energy_score(net(x, noise), y)


def cgan() -> Case:
    inputs = [torch.randn(8, 16), torch.randn(8, 2, 42), torch.randn(8, 42)]
    return Critic(16, 42, 32), inputs, partial(adversarial_loss, penalty=1.0)


def graphical(graph: structured.RegionGraph) -> Case:
    count, labels = len(graph.cardinalities), graph.cardinalities[0]
    shapes = {
        name: (1, len(each), *[labels] * each.shape[1]) for name, each in graph.groups.items()
    }
    tables = nn.ParameterDict({name: torch.randn(shape) / 3 for name, shape in shapes.items()})

    def loss(tables: nn.ParameterDict, unary: Tensor, truth: Tensor) -> Tensor:
        potentials = {**tables, "unary": tables["unary"] + unary}
        return structured.structured_loss(graph, potentials, truth, max_sweeps=10, tolerance=0)[0]

    return tables, [torch.randn(8, count, labels), torch.randint(labels, (8, count))], loss


def dense_crf() -> Case:
    inputs = [torch.randn(2, 5, 24, 32), 60 * torch.rand(2, 3, 24, 32)]
    return structured.DenseCRF(5), inputs, lambda crf, logits, image: crf(logits, image)[:, 0]


def check(case: Case, device: str) -> None:
    model, inputs, loss = case

    def run(where: str) -> list[Tensor]:
        moved = deepcopy(model).to(where)
        values = loss(moved, *(each.to(where) for each in inputs))
        gradients = torch.autograd.grad(values.mean(), list(moved.parameters()))
        return [each.cpu() for each in (values, *gradients)]

    torch.testing.assert_close(run(device), run("cpu"), rtol=1e-2, atol=1e-4)


def check_table(device: str) -> None:
    data = {"numbers": torch.randn(99, 3).double(), "categories": torch.randint(3, (99, 1)).short()}
    data["target"], how = data["numbers"][:, :2].square(), TableFit(max_steps=1)
    losses = [
        how.train(how.untrained(data, 0).to(at), data, seed=0).losses for at in (device, "cpu")
    ]
    torch.testing.assert_close(*losses, rtol=1e-2, atol=0)


def shared_epoch(
    device: str, count: int, changes: dict[str, Any], barrier: Any
) -> tuple[float, float, int]:
    """When the timed epoch began and ended, and its frames."""
    torch.set_num_threads(1)
    pair = steps(1, device, count, **changes)
    pair.ours()
    barrier.wait(timeout=600)
    began = time.time()
    pair.ours()
    return began, time.time(), pair.items


def share(device: str, count: int, trials: int) -> float:
    """The frames a second of several trials together, each in its own process."""
    context = torch.multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(trials) as pool:
        arguments = (device, count, SETTINGS["graph, bfloat16"], manager.Barrier(trials))
        epochs = pool.starmap(shared_epoch, [arguments] * trials, chunksize=1)
    starts, ends, frames = zip(*epochs, strict=True)
    return sum(frames) / (max(ends) - min(starts))


def main(device: str, count: int, most_trials: int) -> None:
    torch.manual_seed(0)
    cases = {
        "the paper's network": hands(hand_network(Architecture(initial_std=None))),
        "the residual network": hands(
            residual_network(ResidualArchitecture((8, 16), 1, 32, 8), 128)
        ),
        "the cGAN's critic": cgan(),
        "words": graphical(structured.RegionGraph.chain(5, 26, order=2)),
        "tags": graphical(structured.RegionGraph.complete(38, 2)),
        "the dense CRF": dense_crf(),
    }
    checks = {name: partial(check, case) for name, case in cases.items()} | {"tables": check_table}
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for name, run in checks.items():
            run(device)
            print(f"{name}: {device} agrees with the CPU", flush=True)
    print(f"Ours has its data on the device, and any capture is in its time.\n{HEADING}")
    for name, changes in SETTINGS.items():
        compare(name, steps(1, device, count, **changes))
    for trials in (each for each in (1, 2, 4, 8) if each <= most_trials):
        rate = share(device, count, trials)
        print(f"{trials} trial(s) at once: {rate:,.0f} frames/s, of a target of {TARGET_FRAMES:,}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries out this script itself")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--trials", type=int, default=8, help="the most that share the device")
    given = parser.parse_args()
    if given.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    main(given.device, given.steps, given.trials)
