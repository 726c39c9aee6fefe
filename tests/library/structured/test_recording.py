"""The layers under `torch.compile`, tracing and `torch.export`, against their eager results."""

import io
import warnings

import pytest
import torch
from torch import nn
from torch.export import Dim

from disco.errors import InputError
from disco.structured import ChainCRF, DenseCRF, PairMlp, RegionGraph, Table, infer


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = nn.Linear(2, 4)
        self.crf = ChainCRF(4, allowed=~torch.eye(4).bool(), allowed_end=[True] * 3 + [False])

    def forward(self, words, mask, tags):
        found = self.crf(self.network(words), mask)
        sums = found.log_prob(tags), found.log_partition, found.entropy()
        return *sums, *found.marginals.values(), found.mode, *found.top_k(2), found.sample(3)

    @staticmethod
    def inputs(count, length):
        mask = torch.rand(count, length) < 0.7
        tags = (mask.cumsum(1) % 3).where(torch.rand(count, length) < 0.8, -1)
        return torch.randn(count, length, 2), mask, tags.where(mask, -100)

    sizes = 3 * ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.network, self.crf = nn.Conv2d(3, 2, 1), DenseCRF(2, iterations=2)

    def forward(self, image):
        return (self.crf(self.network(image / 255), image),)

    @staticmethod
    def inputs(count, side):
        return (100 * torch.rand(count, 3, side, 6),)

    sizes = ({0: Dim.DYNAMIC, 2: Dim.DYNAMIC},)


class Pairs(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mlp = Table((2, 2)), PairMlp((2, 2), 4, centred=True)

    def forward(self, scores):
        return (scores + self.table() + self.mlp(),)

    @staticmethod
    def inputs(count, length):
        return (torch.randn(count, length, 2, 2),)

    sizes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)


def by_compiling(model, example):
    return torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)


def by_inductor(model, example):
    return torch.compile(model, fullgraph=True, options={"fallback_random": True})


def by_tracing(model, example):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", torch.jit.TracerWarning)
        torch.jit.save(torch.jit.trace(model, example, check_trace=False), file := io.BytesIO())
        return torch.jit.load(io.BytesIO(file.getvalue()))


def by_exporting(model, example):
    program = torch.export.export(model, example, dynamic_shapes=model.sizes)
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def results(model, inputs):
    torch.manual_seed(1)
    found = model(*inputs)
    total = sum(value.exp().sum() for value in found if value.requires_grad)
    return found, torch.autograd.grad(total, list(model.parameters()))


@pytest.mark.parametrize("build", [Tagger, Segmenter, Pairs])
@pytest.mark.parametrize(
    "record",
    [by_compiling, by_tracing, by_exporting, pytest.param(by_inductor, marks=pytest.mark.slow)],
)
def test_results_and_gradients_are_the_eager_ones_for_inputs_of_any_size(build, record):
    torch.manual_seed(0)
    model = build()
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    example, other = model.inputs(5, 7), model.inputs(6, 9)
    recorded = record(model, example)
    for inputs in (example, other):
        torch.testing.assert_close(results(recorded, inputs), results(model, inputs))


def test_the_layer_may_be_compiled_alone():
    crf, scores = ChainCRF(3, allowed_start=[False, True, True]), torch.randn(2, 4, 3)
    found, wanted = torch.compile(crf, backend="aot_eager")(scores), crf(scores)
    assert torch.equal(found.mode, wanted.mode)
    assert torch.equal(*(p.sample(5, generator=torch.manual_seed(0)) for p in (found, wanted)))


def test_a_recorded_model_still_checks_its_input():
    words, mask, tags = example = Tagger.inputs(2, 5)
    with pytest.raises(InputError, match="scores hold NaN"):
        by_exporting(Tagger(), example)(words / 0, mask, tags)
    with pytest.raises(RuntimeError, match="mask must be boolean with shape"):
        by_tracing(Tagger(), example)(words, mask[:, :3], tags)


def test_message_passing_runs_in_a_compiled_function_and_refuses_to_be_traced():
    graph, pairs = RegionGraph.chain(4, 3), torch.randn(1, 1, 3, 3)

    def labels(scores):
        return infer(graph, {"unary": 2 * scores, "distance1": pairs}, epsilon=0).labels + 1

    compiled = torch.compile(labels, backend="aot_eager")
    for scores in torch.randn(2, 5, 4, 3):
        assert torch.equal(compiled(scores), labels(scores))
    with pytest.raises(InputError, match="cannot be traced"):
        by_tracing(labels, scores)
