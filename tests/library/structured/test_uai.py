import math

import numpy as np
import pytest
import torch

from disco.errors import InputError
from disco.structured import Distribution, RegionGraph, read_uai
from disco.structured.elimination import elimination_order
from disco.structured.graph import links_of

MODEL = """BAYES
3
2 3 2
3
1 0
2 0 1
2 2 1

2  0.25 0.75
6  0.1 0.2 0.7  0.5 0.5 0
6  1 2 3e0  4 5 6
"""
WEIGHTS = np.einsum(
    "a,ab,cb->abc", [0.25, 0.75], [[0.1, 0.2, 0.7], [0.5, 0.5, 0]], [[1, 2, 3], [4, 5, 6]]
)


def solved(graph, potentials):
    """ln Z, and each variable's marginals."""
    found, marginals = Distribution(graph, potentials), {}
    for name in (name for name in graph.groups if "x" not in name):
        marginals |= zip(graph.groups[name][:, 0].tolist(), found.marginals[name][0], strict=True)
    return found.log_partition.item(), [marginals[at].numpy() for at in range(len(marginals))]


@pytest.mark.parametrize(
    ("evidence", "observed"),
    [("", {}), ("0", {}), ("1 1 2", {1: 2}), ("1\r\n1 1 2", {1: 2}), ("2 2 1 1 0", {2: 1, 1: 0})],
)
def test_a_files_tables_multiply_and_its_evidence_holds(tmp_path, evidence, observed):
    (tmp_path / "m.uai").write_text(MODEL, "utf-8-sig", newline="\r\n")
    (tmp_path / "m.evid").write_text(evidence)
    weights = WEIGHTS.copy()
    for variable, label in observed.items():
        weights *= np.indices(weights.shape)[variable] == label
    for given in (tmp_path / "m.evid", observed):
        value, marginals = solved(*read_uai(tmp_path / "m.uai", given))
        assert value == pytest.approx(math.log(weights.sum()))
        for variable, found in enumerate(marginals):
            assert found == pytest.approx(np.einsum(weights, [0, 1, 2], [variable]) / weights.sum())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("BAYES", "", "starts with MARKOV or BAYES"),
        ("2 3 2", "2 0 2", "each variable needs a label"),
        ("2 2 1", "2 3 1", "the scope of factor 2 cannot hold '3'"),
        ("2 2 1", "2 1 1", "repeats a variable"),
        ("6  0.1", "5  0.1", "factor 1 has 5 entries, but its scope calls for 6"),
        ("0.25", "-0.25", "the table of factor 0 cannot hold '-0.25'"),
        ("0.25", "1,250", "cannot hold '1,250'"),
        (" 5 6", " 5", "ends before the table of factor 2"),
        (" 5 6", " 5 6 7", "goes on after its last part"),
        ("BAYES\n3", "BAYES\n3000000000000", "ends before the list of cardinalities"),
    ],
)
def test_a_fault_is_named(tmp_path, old, new, message):
    (tmp_path / "m.uai").write_text(MODEL.replace(old, new))
    with pytest.raises(InputError, match=f"m.uai: .*{message}"):
        read_uai(tmp_path / "m.uai")


def test_evidence_must_fit_its_model(tmp_path):
    (tmp_path / "m.uai").write_text(MODEL)
    with pytest.raises(InputError, match="gives variable 0 the label 2"):
        read_uai(tmp_path / "m.uai", {0: 2})


@pytest.mark.parametrize(
    "name",
    [
        *("CSP_12", "ObjectDetection_11", "Pedigree_11", "Promedus_11", "Segmentation_11"),
        "Grids_11",
    ],
)
def test_the_competitions_models_give_its_answers(disco_data, name):
    path = f"{disco_data}/uai/{name}.uai"
    value, marginals = solved(*read_uai(path, f"{path}.evid"))
    with open(f"{path}.PR") as total, open(f"{path}.MAR") as listed:  # noqa: PTH123
        assert value / math.log(10) == pytest.approx(float(total.read().split()[1]), abs=1e-3)
        expected = list(map(float, listed.read().split()[2:]))
    found = [number for each in marginals for number in (len(each), *each)]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_tree_with_a_hub_is_cheap_and_a_wide_grid_is_refused():
    star = RegionGraph([2] * 3000, {"pair": [[0, leaf] for leaf in range(1, 3000)]})
    assert elimination_order(links_of(star, torch.device("cpu"))).entries == 4 * 2999 + 2
    grid = RegionGraph.grid(12, 12, 5)
    potentials = {name: torch.zeros(1, 1, *shape) for name, shape in grid.shapes.items()}
    with pytest.raises(InputError, match="too large for exact inference"):
        Distribution(grid, potentials).entropy()
