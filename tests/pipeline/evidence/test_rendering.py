import csv
import io
import subprocess

import numpy as np
import pytest

from disco.errors import InputError
from disco_pipelines.evidence.render import to_csv, to_latex, to_markdown
from disco_pipelines.records.examples import Cell, Examples
from disco_pipelines.records.tables import Block, Line, Metric, Table
from support.project import require

AWKWARD = r"[a] 50% | $5 & <b>#1_x ^{} \input ~*"
TABLE = Table(
    "results",
    "Scores",
    [Metric("error", "Error"), Metric("hits", "Hits", 2, None, best=max)],
    [
        Block(
            "Drawn",
            "synthetic",
            [
                Line(
                    "a", "A", "γ=0.5", {"error": Cell(20.7499, 0.1504, 9), "hits": Cell(50, 1, 9)}
                ),
                Line("b", "B", cells={"error": Cell(30, 0.2, 9), "hits": Cell(60, 1, 9)}),
                Line("c", AWKWARD, note="all 4 trials failed"),
            ],
            {"centre": "label_free"},
        ),
        Block("Printed", "original", [Line("d", "D", cells={"error": Cell(1)}, quoted=True)]),
    ],
)


def test_markdown_rounds_once_and_marks_the_best_within_each_block():
    text = to_markdown(TABLE)
    rows = [[cell.strip() for cell in line[2:-2].split(" | ")] for line in text.splitlines()]
    assert ["A γ=0.5", "**20.7 ± 0.150**", "50.00"] in rows
    assert ["B", "30.0 ± 0.200", "**60.00**"] in rows
    assert ["D (quoted)", "1.0", "–"] in rows
    assert [r"\[a\] 50% \| \$5 \& \<b\>#1_x ^{} \\input \~\*", "failed", "failed"] in rows
    assert "Drawn (data: synthetic; centre: label_free)" in text
    assert "all 4 trials failed" in text


def test_the_csv_is_long_and_exact():
    records = list(csv.reader(io.StringIO(to_csv(TABLE))))
    assert [record[:7] for record in records] == [
        ["row", "metric", "mean", "sem", "n", "data", "origin"],
        ["a", "error", "20.7499", "0.1504", "9", "synthetic", "computed"],
        ["a", "hits", "50", "1", "9", "synthetic", "computed"],
        ["b", "error", "30", "0.2", "9", "synthetic", "computed"],
        ["b", "hits", "60", "1", "9", "synthetic", "computed"],
        ["c", "error", "", "", "", "synthetic", "computed"],
        ["c", "hits", "", "", "", "synthetic", "computed"],
        ["d", "error", "1", "", "", "original", "quoted"],
    ]


def test_a_table_without_rows_says_so():
    empty = Table("results", "Scores", TABLE.metrics, [Block("Drawn", "synthetic", [])], ["Note"])
    assert to_csv(empty) == "row,metric,mean,sem,n,data\n"
    assert to_markdown(empty) == "## Scores\n\n- params.yaml calls for none of its rows.\n"


def test_the_latex_compiles(tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    assert r"\textbf{20.7 $\pm$ 0.150}" in to_latex(TABLE)
    (tmp_path / "page.tex").write_text(f"{preamble}\n{to_latex(TABLE)}\\end{{document}}")
    command = [require("pdflatex"), "-halt-on-error", "-interaction=batchmode", "page.tex"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0, (
        tmp_path / "page.log"
    ).read_text()


def test_per_example_results_come_back_exactly(tmp_path):
    columns = {"error": np.array([1.0, 3.0]), "samples": np.float32(np.arange(24).reshape(2, 4, 3))}
    Examples(["x", "y"], columns, "substitute").write(tmp_path / "file")
    found = Examples.read(tmp_path / "file")
    assert (found.ids, found.data) == (["x", "y"], "substitute")
    assert [(name, c.mean, c.sem, c.n) for name, c in found.cells().items()] == [("error", 2, 1, 2)]
    np.testing.assert_array_equal(found.columns["samples"], columns["samples"], strict=True)
    (tmp_path / "file").write_bytes(b"PAR1")
    with pytest.raises(InputError, match="damaged"):
        Examples.read(tmp_path / "file")
