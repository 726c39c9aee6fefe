"""A linear-chain CRF, beside pytorch-crf and torch-struct."""

import warnings
from collections.abc import Callable

import torch
import torch_struct
import torchcrf
from harness import Pair
from torch import Tensor

from disco.structured import ChainCRF

BATCH, LENGTH, LABELS = 32, 128, 17
warnings.filterwarnings("ignore", module="torchcrf|torch.distributions|torch_struct")


def chain(scale: int, peer: str, viterbi: bool) -> Pair:
    """Ten times the size is ten times the length."""
    torch.manual_seed(0)
    crf = ChainCRF(LABELS)
    for weight in crf.parameters():
        weight.data.normal_()
    scores = torch.randn(BATCH, LENGTH * scale, LABELS, requires_grad=True)
    labels = torch.randint(LABELS, scores.shape[:2])

    def gradients(log_prob: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        return log_prob.detach(), *torch.autograd.grad(log_prob.sum(), [scores, *weights])

    def ours() -> object:
        if viterbi:
            with torch.no_grad():
                return crf(scores).mode
        return gradients(crf(scores).log_prob(labels), *crf.parameters())

    def pytorch_crf() -> Callable[[], object]:
        theirs = torchcrf.CRF(LABELS)  # Its own layout has the positions first.
        weights = theirs.transitions, theirs.start_transitions, theirs.end_transitions
        for their_weight, weight in zip(weights, crf.parameters(), strict=True):
            their_weight.data.copy_(weight)
        if viterbi:
            return torch.no_grad()(lambda: torch.tensor(theirs.decode(scores.transpose(0, 1))))
        return lambda: gradients(
            theirs(scores.transpose(0, 1), labels.T, reduction="none"), *weights
        )

    def by_torch_struct() -> object:
        first = (scores[:, 0] + crf.start)[:, None, None]
        edges = (scores[:, 1:, :, None] + crf.transitions.T).contiguous()
        edges[:, :1] += first
        edges[:, -1] += crf.end[:, None]
        theirs = torch_struct.LinearChainCRF(edges)
        if viterbi:
            return theirs.struct.from_parts(theirs.argmax.detach())[0]
        chosen = edges.flatten(2).gather(2, (labels[:, 1:] * LABELS + labels[:, :-1])[..., None])
        return gradients(chosen.sum((1, 2)) - theirs.partition, *crf.parameters())

    def check(found: object, wanted: object) -> None:
        torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-3)

    theirs = pytorch_crf() if peer == "pytorch-crf" else by_torch_struct
    return Pair(peer, 15, ours, theirs, check, repeats=31 if peer == "pytorch-crf" else 5)


def many_labels(scale: int, method: str) -> Pair:
    """With 500 labels, a method should take at most 20 times as long as our own loss."""
    torch.manual_seed(0)
    crf = ChainCRF(500)
    for weight in crf.parameters():
        weight.data.normal_()
    scores = torch.randn(16, 50 * scale, 500, requires_grad=True)
    labels = torch.randint(500, scores.shape[:2])

    def with_gradients(values: Tensor) -> Tensor:
        torch.autograd.grad(values.sum(), [scores, *crf.parameters()])
        return values.detach()

    def check(found: Tensor, _: Tensor) -> None:
        chain = crf(scores)
        if method == "top_k":
            torch.testing.assert_close(found[:, 0], chain.mode)
            return
        # The entropy is the mean surprise of a sample.
        samples, entropy = (
            (found, chain.entropy()) if method == "sample" else (chain.sample(10), found)
        )
        surprise = -torch.stack([chain.log_prob(sample) for sample in samples.unbind(1)])
        torch.testing.assert_close(surprise.mean(), entropy.mean(), rtol=0.02, atol=0)

    ours = {
        "entropy": lambda: with_gradients(crf(scores).entropy()),
        "sample": lambda: crf(scores).sample(10),
        "top_k": lambda: crf(scores).top_k(10)[0],
    }[method]
    return Pair(
        "our loss", 1 / 20, ours, lambda: with_gradients(crf(scores).log_prob(labels)), check
    )
