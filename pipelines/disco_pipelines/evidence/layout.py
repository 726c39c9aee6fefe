"""A table as CSV, Markdown and LaTeX."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from disco_pipelines.evidence.table import Block, Line, Metric, Table

_LATEX = str.maketrans(
    {
        **{char: f"\\{char}" for char in "#$%&_{}"},
        **{"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "|": r"\textbar{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "–": "--"},
        **{"β": r"$\beta$", "γ": r"$\gamma$", "σ": r"$\sigma$", "Δ": r"$\Delta$"},
        **{"±": r"$\pm$", "×": r"$\times$", "½": "1/2", "²": r"$^2$"},
    }
)


@dataclass(frozen=True)
class _Markup:
    text: Callable[[str], str]
    bold: str
    subscript: str


_AS_MARKDOWN = _Markup(
    lambda text: re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", text), "**{}**", " {}"
)
_AS_LATEX = _Markup(lambda text: text.translate(_LATEX), r"\textbf{{{}}}", r"\textsubscript{{{}}}")


def to_csv(table: Table) -> str:
    """In long form, at full precision. A row that failed is there, with no mean."""
    records = []
    for block in table.blocks:
        for line in block.lines:
            for metric in (m.name for m in table.metrics if m.name in line.cells or not line.cells):
                cell = line.cells.get(metric)
                records.append(
                    {
                        "row": line.name,
                        "metric": metric,
                        "mean": cell and cell.mean,
                        "sem": cell and cell.sem,
                        "n": cell and cell.n,
                        "data": block.data,
                        "origin": "quoted" if line.quoted else "computed",
                        "seed_mean": line.seed_means.get(metric),
                        "seeds": line.seeds,
                        "trial": line.trial,
                        "note": line.note,
                        **block.conditions,
                    }
                )
    return write_csv(records, ("row", "metric", "mean", "sem", "n", "data"))


def write_csv(records: Sequence[Mapping[str, object]], first: Sequence[str]) -> str:
    """The `first` columns are there even if no record is."""
    text = io.StringIO()
    names = list({name: None for record in (first, *records) for name in record})
    writer = csv.DictWriter(text, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def to_markdown(table: Table) -> str:
    """Its columns are padded, so that it also reads well in a terminal."""
    text = _AS_MARKDOWN.text
    parts = [f"## {text(table.caption)}"]
    for block in table.blocks:
        rows = [_headings(table, _AS_MARKDOWN), *_rows(table, block, _AS_MARKDOWN)]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
        padded = ([label.ljust(first), *map(str.rjust, cells, widths)] for label, *cells in rows)
        parts += [text(_title(block)), "\n".join(f"| {' | '.join(row)} |" for row in padded)]
    if notes := _notes(table, _AS_MARKDOWN):
        parts.append("\n".join(f"- {note}" for note in notes))
    return "\n\n".join(parts) + "\n"


def to_latex(table: Table) -> str:
    """A `table` environment, which needs the packages booktabs and graphicx."""
    headings = _headings(table, _AS_LATEX)
    body = [_latex_row(headings)]
    for block in table.blocks:
        title = rf"\parbox{{1.1\textwidth}}{{\itshape {_AS_LATEX.text(_title(block))}\strut}}"
        body += [r"\midrule", _latex_row([rf"\multicolumn{{{len(headings)}}}{{l}}{{{title}}}"])]
        body += map(_latex_row, _rows(table, block, _AS_LATEX))
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table}",
        rf"\caption{{{_AS_LATEX.text(table.caption)}}}\label{{tab:{table.name}}}\smallskip",
        r"\resizebox{\linewidth}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(headings) - 1)}}}",
        r"\toprule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip\footnotesize",
        *(rf"{note}\par" for note in _notes(table, _AS_LATEX)),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _title(block: Block) -> str:
    conditions = "".join(f"; {name}: {value}" for name, value in block.conditions.items())
    return f"{block.title} (data: {block.data}{conditions})"


def _headings(table: Table, markup: _Markup) -> list[str]:
    over_seeds = ["Selected", "Mean over seeds"] if table.over_seeds else []
    return [*map(markup.text, ["Model", *(metric.title for metric in table.metrics), *over_seeds])]


def _label(line: Line, markup: _Markup) -> str:
    subscript = markup.subscript.format(markup.text(line.subscript)) if line.subscript else ""
    return markup.text(line.label) + subscript + (" (quoted)" if line.quoted else "")


def _rows(table: Table, block: Block, markup: _Markup) -> list[list[str]]:
    rows = []
    for line in block.lines:
        row = [_label(line, markup), *(_cell(line, m, block, markup) for m in table.metrics)]
        if metric := table.over_seeds:
            mean = line.seed_means.get(metric.name)
            over_seeds = "" if mean is None else f"{mean:.{metric.decimals}f} (n={line.seeds})"
            row += [markup.text(line.setting), over_seeds]
        rows.append(row)
    return rows


def _cell(line: Line, metric: Metric, block: Block, markup: _Markup) -> str:
    if (cell := line.cells.get(metric.name)) is None:
        return markup.text("–") if line.cells else "failed"
    text = f"{cell.mean:.{metric.decimals}f}"
    if cell.sem is not None and metric.sem_decimals is not None:
        text += f" ± {cell.sem:.{metric.sem_decimals}f}"
    means = [other.cells[metric.name].mean for other in block.lines if metric.name in other.cells]
    is_best = len(means) > 1 and metric.best and cell.mean == metric.best(means)
    return (markup.bold if is_best else "{}").format(markup.text(text))


def _notes(table: Table, markup: _Markup) -> list[str]:
    noted = [line for block in table.blocks for line in block.lines if line.note]
    own = [f"{_label(line, markup)}: {markup.text(line.note)}." for line in noted]
    return [*own, *map(markup.text, table.notes)]
