"""Each kernel must give what its twin in plain torch does."""

import math
import os
import shutil
import subprocess
import sys
import threading

import numba
import numpy as np
import pytest
import torch

from disco.structured import ChainCRF, DenseCRF, RegionGraph, compiled, infer
from disco.structured.compiled import launch
from disco.structured.compiled.lanes import exp, load, log, store
from disco.structured.compiled.passing import wiring_of
from disco.structured.graph import links_of
from support.project import REPOSITORY

GRAPHS = {
    "complete": RegionGraph.complete(7, 2),
    "star": RegionGraph(
        [2] * 91, {"unary": torch.arange(91)[:, None], "pair": [[0, n + 1] for n in range(90)]}
    ),
    "words": RegionGraph.chain(5, 6, order=2),
    "odd": RegionGraph(
        [2, 3, 2, 3, 4], {"some": [[3]], "up": [[0, 1], [2, 3]], "down": [[1, 2], [3, 0]]}
    ),
}
BATCH = 19


@pytest.fixture
def both(monkeypatch):
    def both(run):
        found = run()
        with monkeypatch.context() as patch:
            patch.setattr(compiled, "ENABLED", False)
            return found, run()

    return both


def potentials_of(graph, kind, dtype, size=1):
    torch.manual_seed(0)
    potentials = {}
    for name, regions in graph.groups.items():
        unary = regions.shape[1] == 1
        leading = BATCH if unary or kind == "own" else 1, 1 if kind == "tied" else len(regions)
        table = torch.randn(*leading, *graph.shapes[name], dtype=dtype) * (size if unary else 0.4)
        if kind == "forbidding":
            table.flatten(2)[..., 1:][torch.rand(table.flatten(2)[..., 1:].shape) < 0.3] = -math.inf
        potentials[name] = (table * (100 if kind == "steep" else 1)).requires_grad_()
    return potentials


def passed(graph, potentials, **options):
    found = infer(graph, potentials, **options)
    gradients = torch.autograd.grad(found.log_partition.sum(), list(potentials.values()))
    return found.messages, found.log_partition, found.residual, found.beliefs, gradients, found


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("kind", ["shared", "tied", "own", "forbidding", "steep"])
@pytest.mark.parametrize("counting", ["convex", "bethe", "numbers"])
@pytest.mark.parametrize(("epsilon", "masked"), [(0.7, False), (0.7, True), (0, True)])
def test_message_passing(both, name, kind, counting, epsilon, masked):
    graph, potentials = GRAPHS[name], potentials_of(GRAPHS[name], kind, torch.float64)
    assert wiring_of(links_of(graph, torch.device("cpu")))
    if counting == "numbers":
        counting = {
            group: 0.5 + torch.rand(len(regions)) for group, regions in graph.groups.items()
        }
    options = {"epsilon": epsilon, "counting": counting, "max_sweeps": 6, "tolerance": 0.01}
    options["messages"] = torch.randn(BATCH, graph.message_size)
    options["mask"] = torch.rand(BATCH, len(graph.cardinalities)) < (0.8 if masked else 2)

    def run():
        *values, found = passed(graph, potentials, **options)
        if not epsilon:  # Sweeps on a loop then lead to exact ties, which rounding would decide.
            values[3:] = [infer(graph, potentials, **options | {"max_sweeps": 0}).labels]
        return values, found.sweeps, found.converged

    torch.testing.assert_close(*both(run))


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize(("kind", "size"), [("shared", 1), ("shared", 300), ("steep", 1)])
def test_message_passing_in_single_precision(both, name, kind, size):
    potentials = potentials_of(GRAPHS[name], kind, torch.float32, size)
    tolerance = 3e-5 * (300 if kind == "steep" else size)
    found = both(lambda: passed(GRAPHS[name], potentials, max_sweeps=4, tolerance=0)[:5])
    torch.testing.assert_close(*found, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("labels", [2, 4])
def test_one_sweep_of_a_tree(both, labels):
    pairs = [[(child - 1) // 2, child] for child in range(1, 20)]
    graph = RegionGraph([labels] * 20, {"unary": torch.arange(20)[:, None], "pair": pairs})
    potentials = potentials_of(graph, "shared", torch.float64)
    mask = torch.rand(BATCH, 20) < 0.9
    torch.testing.assert_close(
        *both(lambda: infer(graph, potentials, max_sweeps=1, mask=mask).beliefs)
    )


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("length", [1, 2, 40])
def test_chains(both, size, dtype, length):
    torch.manual_seed(0)
    crf = ChainCRF(5, allowed=(torch.rand(5, 5) < 0.6) | torch.eye(5).bool()).to(dtype)
    for each in crf.parameters():
        each.data.normal_(std=size)
    scores = (size * torch.randn(BATCH, length, 5, dtype=dtype)).requires_grad_()
    mask = torch.rand(BATCH, length) < torch.linspace(0, 1, BATCH)[:, None]
    mask, known = mask.T.contiguous().T, torch.rand(BATCH, length) < 0.5  # Time first in memory.

    def run():
        found = crf(scores, mask)
        values = found.log_partition, found.log_prob(found.mode.where(known, -1))
        values += (found.log_prob(found.mode),)
        loss = (torch.stack(values) * torch.linspace(0, 1, BATCH)).sum()
        inputs = [scores, *crf.parameters()]
        gradients = torch.autograd.grad(loss, inputs, materialize_grads=True)
        with torch.no_grad():
            return values, gradients, found.mode, crf(scores, mask).marginals

    tolerance = 500 * size * torch.finfo(dtype).eps
    torch.testing.assert_close(*both(run), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(("labels", "iterations"), [(3, 0), (3, 3), (16, 1), (21, 2)])
def test_the_dense_crf(both, labels, iterations):
    torch.manual_seed(0)
    crf = DenseCRF(labels, iterations=iterations, spatial_width=1.7, bilateral_width=4.3).double()
    crf.compatibility.data += 0.3 * torch.randn(2, labels, labels)
    logits = torch.randn(2, labels, 30, 20).double().requires_grad_()
    image = (100 * torch.rand(2, 3, 30, 20)).double().requires_grad_()
    mask, weights = torch.rand(2, 30, 20) < 0.9, torch.randn_like(logits)

    def run():
        found, inputs = crf(logits, image, mask), [logits, image, *crf.parameters()]
        return found, torch.autograd.grad(found, inputs, weights, materialize_grads=True)

    torch.testing.assert_close(*both(run))


def test_a_large_graphs_dual_keeps_its_precision():
    graph, agree = RegionGraph.grid(60, 60, 2), 0.7 * torch.eye(2)[None, None]
    potentials = {"unary": torch.tensor([[[2.3, 0]]]), "horizontal": agree, "vertical": agree}
    found = infer(graph, potentials, epsilon=torch.tensor(0.0), max_sweeps=sys.maxsize)
    assert found.log_partition.item() == pytest.approx(2.3 * 3600 + 0.7 * 2 * 59 * 60, abs=0.01)


def test_one_examples_messages_hold_no_more_memory_than_their_own():
    potentials = potentials_of(GRAPHS["words"], "shared", torch.float32)
    found = infer(GRAPHS["words"], potentials | {"unary": potentials["unary"][:1]})
    assert found.messages.untyped_storage().nbytes() == found.messages.nbytes


def test_exp_and_log_are_right_to_single_precision():
    @numba.njit
    def apply(rows, exps, logs):
        for at in range(len(rows)):
            store(exps, at, exp(load(rows, at)))
            store(logs, at, log(load(exps, at)))

    rows = np.linspace(-86.9, 80, 16 * 10_000, dtype=np.float32).reshape(-1, 16)
    rows[0, :3] = -np.inf, -1e30, 0
    exps, logs = np.empty_like(rows), np.empty_like(rows)
    apply(rows, exps, logs)
    assert (exps[0, :3].tolist(), logs[0, :3].tolist()) == ([0, 0, 1], [-np.inf, -np.inf, 0])
    np.testing.assert_allclose(exps, np.exp(rows.astype(float)), rtol=3e-7)
    np.testing.assert_allclose(logs[1:], np.log(exps[1:].astype(float)), rtol=3e-7)


@pytest.mark.parametrize("threads", [1, 3])
def test_it_takes_torchs_threads_and_no_more(monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    together, shares = threading.Barrier(threads), []
    launch.in_threads(lambda firsts: (together.wait(60), shares.append(list(firsts))), 100, 10**9)
    assert len(shares) == threads
    assert sorted(first for each in shares for first in each) == list(range(0, 100, 16))


def test_an_examples_result_does_not_depend_on_the_threads_or_its_batch(monkeypatch):
    graph, potentials = GRAPHS["words"], potentials_of(GRAPHS["words"], "steep", torch.float32)
    alone = infer(graph, potentials | {"unary": potentials["unary"][17:18]}, max_sweeps=50)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert torch.equal(infer(graph, potentials, max_sweeps=50).messages[17:18], alone.messages)


@pytest.mark.slow
def test_kernels_are_cached_although_the_package_cannot_be_written(tmp_path):
    """A file in the place of `__pycache__` stops root too."""
    shutil.copytree(REPOSITORY / "disco", tmp_path / "disco", ignore=lambda *_: ["__pycache__"])
    (tmp_path / "disco/structured/compiled/__pycache__").touch()
    (tmp_path / "no home").touch()
    code = """
import torch, disco.structured
from disco.structured.compiled.chain import _run
disco.structured.ChainCRF(2)(torch.zeros(1, 3, 2)).mode
print(len(_run.stats.cache_hits))
"""

    def hits(home):
        variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / home)}
        return int(
            subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=variables)
        )

    assert [hits("home"), hits("home"), hits("no home")] == [0, 1, 0]
    with (tmp_path / "disco/structured/compiled/scores.py").open("a") as shared:
        shared.write("# An edit to a file that the kernel uses.\n")
    assert hits("home") == 0
