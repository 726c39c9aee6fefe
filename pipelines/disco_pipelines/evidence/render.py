"""Writes a table as CSV, Markdown, LaTeX and HTML, and as DVC's metrics and plots."""

import csv
import html
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from disco.files import no_formula
from disco_pipelines.definition.imports import hash_modules
from disco_pipelines.records.results import METRICS, PLOTS, Results
from disco_pipelines.records.tables import Block, Line, Metric, Table

_LATEX = str.maketrans(
    {
        **{char: f"\\{char}" for char in "#$%&_{}"},
        **{"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "|": r"\textbar{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "–": "--"},
        **{"β": r"$\beta$", "γ": r"$\gamma$", "σ": r"$\sigma$", "Δ": r"$\Delta$"},
        **{"μ": r"$\mu$", "−": "$-$", "\n": " "},
        **{"±": r"$\pm$", "×": r"$\times$", "½": "1/2", "²": r"$^2$"},
    }
)


@dataclass(frozen=True)
class _Markup:
    text: Callable[[str], str]
    bold: str
    subscript: str


_AS_MARKDOWN = _Markup(
    lambda text: re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", text).replace("\n", " "),
    "**{}**",
    " {}",
)
# MLflow's Markdown would take a tag for HTML, even after a backslash.
_AS_NOTE = replace(
    _AS_MARKDOWN,
    text=lambda text: re.sub(r"[\\`*_\[\]<>|&$~:@#\n]", lambda mark: f"&#{ord(mark[0])};", text),
)
_AS_LATEX = _Markup(lambda text: text.translate(_LATEX), r"\textbf{{{}}}", r"\textsubscript{{{}}}")
_AS_HTML = _Markup(html.escape, "<b>{}</b>", "<sub>{}</sub>")
_AS_TEXT = _Markup(str, "{}", " {}")

_BRIEF_METRICS = 4


def to_csv(table: Table) -> str:
    """Writes a line for each row and metric, at full precision. A failed row has no mean."""
    records = []
    for block in table.blocks:
        for line in block.lines:
            for metric in (m.name for m in table.metrics if m.name in line.cells or not line.cells):
                cell, seeds = line.cells.get(metric), line.over_seeds.get(metric)
                low, high = (cell and cell.interval) or (None, None)
                records.append(
                    {
                        "row": line.name,
                        "metric": metric,
                        "mean": cell and cell.mean,
                        "sem": cell and cell.sem,
                        "n": cell and cell.n,
                        "data": block.data,
                        "origin": "quoted" if line.quoted else "computed",
                        "low": low,
                        "high": high,
                        "seed_mean": seeds and seeds.mean,
                        "seed_sem": seeds and seeds.sem,
                        "seeds": seeds and seeds.n,
                        "trial": line.trial,
                        "note": line.note,
                        **block.conditions,
                        "budget": line.budget,
                    }
                )
    return write_csv(records, ("row", "metric", "mean", "sem", "n", "data"))


def write_csv(records: Sequence[Mapping[str, object]], first: Sequence[str]) -> str:
    """The `first` columns are there even if no record is."""
    text = io.StringIO()
    names = list({name: None for record in (first, *records) for name in record})
    rows: list[Sequence[object]] = [
        names,
        *([record.get(name) for name in names] for record in records),
    ]
    csv.writer(text, lineterminator="\n").writerows(map(no_formula, row) for row in rows)
    return text.getvalue()


def to_markdown(table: Table, markup: _Markup = _AS_MARKDOWN) -> str:
    """Writes Markdown with padded columns, which also reads well in a terminal."""
    text = markup.text
    parts = [f"## {text(table.caption)}"]
    for block in table.blocks:
        rows = [_headings(table, markup), *_rows(table, block, markup)]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
        padded = ([label.ljust(first), *map(str.rjust, cells, widths)] for label, *cells in rows)
        parts += [text(_title(block)), "\n".join(f"| {' | '.join(row)} |" for row in padded)]
    if notes := _notes(table, markup):
        parts.append("\n".join(f"- {note}" for note in notes))
    return "\n\n".join(parts) + "\n"


def to_note(table: Table) -> str:
    """Writes the Markdown of a description in MLflow, which is narrow and pads no cell."""
    text = to_markdown(replace(table, over_seeds=None), _AS_NOTE)
    return re.sub(r"(?<=[^\s|:-])( +\|)", r"&emsp;\1", text.replace(" ± ", "\u00a0±\u00a0"))


def to_brief(table: Table) -> str:
    """Writes plain text for the end of a run: the computed rows, in their first few metrics."""

    def metrics_of(block: Block) -> list[Metric]:
        own = [m for m in table.metrics if any(m.name in line.cells for line in block.lines)]
        return own or list(table.metrics)

    def shown(block: Block) -> list[Metric]:
        """A later block's new metrics are the reason for it, so they are never left out."""
        own, first = metrics_of(block), metrics_of(table.blocks[0])
        return sorted(sorted(own, key=first.__contains__)[:_BRIEF_METRICS], key=own.index)

    blocks, text = [b for b in table.blocks if not all(x.quoted for x in b.lines)], list[str]()
    for block in blocks:
        metrics, lines = shown(block), (line for line in block.lines if not line.quoted)
        rows = [[line.title, *(plain_cell(line, m) for m in metrics)] for line in lines]
        text += [f"  {block.title}"] * bool(text)
        text += aligned([["", *(metric.title for metric in metrics)], *rows])
    data = dict.fromkeys(block.data for block in blocks)
    return "\n".join([f"{table.caption}; {' and '.join(data)} data", *text])


def plain_cell(line: Line, metric: Metric) -> str:
    return _cell(line, metric, _AS_TEXT)


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Indented columns, with the first flush left and the others flush right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for label, *cells in rows:
        yield "  ".join(["", label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()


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


def to_html(table: Table) -> str:
    """Writes HTML, with each cell's interval and its mean over seeds below it."""

    def cell(line: Line, metric: Metric) -> str:
        below = [_interval(line, metric)]
        if (seeds := line.over_seeds.get(metric.name)) and seeds.sem is not None:
            below.append(f"{seeds.n} seeds: {_over_seeds(line, metric).partition(' (')[0]}")
        small = "".join(f"<small>{text}</small>" for text in below if text)
        return f"<td>{_cell(line, metric, _AS_HTML)}{small}"

    text, titles = html.escape, ["Model", *(metric.title for metric in table.metrics)]
    parts = [f'<div class="table"><h4>{text(table.caption)}</h4><div class="scroll"><table>']
    parts.append(f"<thead><tr>{''.join(f'<th>{text(title)}' for title in titles)}</thead>")
    for block in table.blocks:
        parts.append(f'<tr><th colspan="{len(titles)}"><div>{text(_title(block))}</div>')
        for line in block.lines:
            about = filter(None, (line.setting, line.budget))
            setting = "".join(f"<br><small>{text(each)}</small>" for each in about)
            parts.append(f'<tr><th scope="row">{_label(line, _AS_HTML)}{setting}')
            parts += (cell(line, metric) for metric in table.metrics)
    notes = "".join(f"<li>{note}" for note in _notes(table, _AS_HTML))
    return "\n".join([*parts, f'</table></div><ul class="notes">{notes}</ul></div>'])


def table_files(results: Results, tables: Sequence[Table]) -> dict[Path, str]:
    """The text of each file that the tables are written to."""
    texts = {}
    for table in tables:
        for suffix, layout in {"csv": to_csv, "md": to_markdown, "tex": to_latex}.items():
            texts[results.root / "tables" / f"{table.name}.{suffix}"] = layout(table)
        if table.headline or table.name == results.folder.name:
            metrics, points = _dvc_metrics(table), list(_dvc_points(table))
            texts[results.root / METRICS / f"{table.name}.json"] = json.dumps(metrics, indent=1)
            texts[results.root / PLOTS / f"{table.name}.csv"] = write_csv(points, ["row"])
    return texts


def renderer_code() -> str:
    return hash_modules(to_csv)


def _dvc_metrics(table: Table) -> dict[str, dict[str, object]]:
    return {
        line.name: {"data": block.data}
        | {m.name: line.cells[m.name].mean for m in table.metrics if m.name in line.cells}
        for block in table.blocks
        for line in block.lines
    }


def _dvc_points(table: Table) -> Iterator[dict[str, object]]:
    """`dvc.yaml` plots `first metric`, since the metrics' names differ between experiments."""
    for block in table.blocks:
        for line in block.lines:
            means = {m.name: (c := line.cells.get(m.name)) and c.mean for m in table.metrics}
            first = next(iter(means.values()), None)
            yield {"row": f"{block.data}: {line.name}", **means, "first metric": first}


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _title(block: Block) -> str:
    conditions = "".join(f"; {name}: {value}" for name, value in block.conditions.items())
    return f"{block.title} (data: {block.data}{conditions})"


def _headings(table: Table, markup: _Markup) -> list[str]:
    over_seeds = ["95% interval", "Over seeds", "Selected", "Budget"] if table.over_seeds else []
    return [*map(markup.text, ["Model", *(metric.title for metric in table.metrics), *over_seeds])]


def _label(line: Line, markup: _Markup) -> str:
    subscript = markup.subscript.format(markup.text(line.subscript)) if line.subscript else ""
    return markup.text(line.label) + subscript + (" (quoted)" if line.quoted else "")


def _rows(table: Table, block: Block, markup: _Markup) -> list[list[str]]:
    rows = []
    for line in block.lines:
        row = [_label(line, markup), *(_cell(line, m, markup) for m in table.metrics)]
        if metric := table.over_seeds:
            row += map(
                markup.text,
                [_interval(line, metric), _over_seeds(line, metric), line.setting, line.budget],
            )
        rows.append(row)
    return rows


def _interval(line: Line, metric: Metric) -> str:
    ends = (cell := line.cells.get(metric.name)) and cell.interval
    return " to ".join(f"{end:z.{metric.decimals}f}" for end in ends or ())


def _over_seeds(line: Line, metric: Metric) -> str:
    if not (cell := line.over_seeds.get(metric.name)):
        return ""
    parts = (f"{each:.{metric.decimals}f}" for each in (cell.mean, cell.sem) if each is not None)
    return f"{' ± '.join(parts)} (n={cell.n})"


def _cell(line: Line, metric: Metric, markup: _Markup) -> str:
    if (cell := line.cells.get(metric.name)) is None:
        return markup.text("–") if line.cells else "failed"
    text = f"{cell.mean:.{metric.decimals}f}"
    if cell.sem is not None and metric.sem_decimals is not None:
        text += f" ± {cell.sem:.{metric.sem_decimals}f}"
    return (markup.bold if metric.name in line.bold else "{}").format(markup.text(text))


def _notes(table: Table, markup: _Markup) -> list[str]:
    noted = [line for block in table.blocks for line in block.lines if line.note]
    more = []
    if (metric := table.over_seeds) and markup is not _AS_HTML and table.blocks:
        about = (
            f"The block-bootstrap interval, and the mean ± SEM over seeds, are of {metric.title}."
        )
        more.append(markup.text(about))
    own = [f"{_label(line, markup)}: {markup.text(line.note)}." for line in noted]
    return [*own, *map(markup.text, table.notes), *more]
