import json

import numpy as np
import pytest

from disco.datasets.multilabel import SETS, read_multilabel
from disco.errors import InputError
from support.multilabel_files import write_multilabel
from support.project import Project


@pytest.mark.parametrize("sparse", [False, True])
def test_dense_and_sparse_files_are_read_with_any_line_ends(tmp_path, sparse):
    table = write_multilabel(tmp_path, "emotions", sparse=sparse)["train"]
    path = tmp_path / "emotions-train.arff"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert np.array_equal(np.hstack(read_multilabel(tmp_path, "emotions", "train")), table)


@pytest.mark.parametrize("text", ["", "<html>", "@relation r\n@attribute a numeric\n@data\n1\n2"])
def test_another_file_is_refused_by_its_name(tmp_path, text):
    (tmp_path / "yeast-test.arff").write_text(text)
    with pytest.raises(InputError, match=r"yeast-test\.arff"):
        read_multilabel(tmp_path, "yeast", "test")


@pytest.mark.parametrize(("name", "sizes"), SETS.items())
def test_the_real_sets_have_the_listed_sizes(disco_data, name, sizes):
    inputs, labels = read_multilabel(disco_data / "multilabel", name, "test")
    assert (inputs.shape, labels.shape) == ((sizes.test, sizes.inputs), (sizes.test, sizes.labels))


def test_each_set_is_scored_on_its_own_rows_and_dependence_wins(run, tmp_path, disco_command):
    counts = {"emotions": 140, "yeast": 60}
    for name, rows in counts.items():
        write_multilabel(tmp_path / "raw/multilabel", name, rows=rows)
    small = {"hidden_size": 8, "max_steps": 25, "grid.seed": 0, "samples.test": 50}
    _, trained = run("labels", {"data.sets": list(counts), **small})
    table = Project(tmp_path).table("labels")
    assert len(trained) == 2
    for name, rows in counts.items():
        joint, apart = (table[f"{name}_{kind}", "prob_loss"] for kind in ("disco", "independent"))
        assert int(joint["n"]) == int(apart["n"]) == rows
        best = np.sqrt(SETS[name].labels) / 4  # The score of the true distribution.
        assert 0.9 * best < float(joint["mean"]) < 1.2 * best < float(apart["mean"])
    audited = json.loads(disco_command("audit", "--json", "--rescore"))
    assert audited["experiments"]["labels"]["status"] == "intact"
