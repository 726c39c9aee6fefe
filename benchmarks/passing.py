"""Ten sweeps of loopy belief propagation, beside PGMax."""

from collections.abc import Callable

import jax
import jax.extend
import numpy as np
import torch
from harness import Pair

from disco import structured

jax.lib.xla_bridge = jax.extend.backend  # PGMax still looks for it there.

from pgmax import fgraph, fgroup, infer, vgroup  # noqa: E402

SWEEPS, SETTLED = 10, 300


def words(scale: int, order: int) -> Pair:
    return _pair(structured.RegionGraph.chain(5, 26, order=order), 100 * scale, 1.0)


def tags(scale: int) -> Pair:
    return _pair(structured.RegionGraph.complete(38, 2), 100 * scale, 0.1)


def _pair(graph: structured.RegionGraph, batch: int, strength: float) -> Pair:
    """Their schedules differ, so the check is that both settle on the same beliefs."""
    torch.manual_seed(0)
    count, labels = len(graph.cardinalities), graph.cardinalities[0]
    pairs = {name: regions for name, regions in graph.groups.items() if name != "unary"}
    tables = {n: strength * torch.randn(1, len(r), labels, labels) for n, r in pairs.items()}
    unary = torch.randn(batch, count, labels)

    variables = vgroup.NDVarArray(num_states=labels, shape=(count,))
    factors = fgraph.FactorGraph(variables)
    for name, regions in pairs.items():
        ends = [[variables[i], variables[j]] for i, j in regions.tolist()]
        factors.add_factors(fgroup.PairwiseFactorGroup(ends, tables[name][0].numpy()))
    propagation, evidence = infer.build_inferer(factors.bp_state, backend="bp"), unary.numpy()

    def compiled(sweeps: int, damping: float) -> Callable[[], np.ndarray]:
        def one(scores: jax.Array) -> jax.Array:
            start = propagation.init(evidence_updates={variables: scores})
            ended = propagation.run(start, num_iters=sweeps, damping=damping, temperature=1.0)
            return infer.get_marginals(propagation.get_beliefs(ended))[variables]

        run = jax.jit(jax.vmap(one))
        return lambda: np.asarray(run(evidence))

    def ours(sweeps: int = SWEEPS) -> structured.Inference:
        potentials = {"unary": unary, **tables}
        return structured.infer(graph, potentials, counting="bethe", max_sweeps=sweeps, tolerance=0)

    def check(found: structured.Inference, _: object) -> None:
        assert found.sweeps.max() == SWEEPS
        settled = compiled(SETTLED, damping=0.5)()
        np.testing.assert_allclose(ours(SETTLED).beliefs["unary"], settled, atol=1e-4)

    return Pair("PGMax, compiled", 10, ours, compiled(SWEEPS, damping=0.0), check, repeats=31)
