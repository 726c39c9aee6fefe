"""Writes a table as CSV, Markdown, LaTeX and HTML, and as DVC's metrics and plots."""

import csv
import html
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from disco.error_bars import TOO_FEW
from disco.files import no_formula
from disco_pipelines.records.examples import Cell
from disco_pipelines.records.results import METRICS, PLOTS, Results
from disco_pipelines.records.tables import PAPERS_SEM, Block, Line, Metric, Table
from disco_pipelines.reuse.imports import hash_modules

AVERAGED = "seeds_in_mean"
"""The column of a CSV that says how many seeds its `mean` is of."""
PROB_LOSS = (
    "ProbLoss is the energy score: it is low when samples are both close to the truth and "
    "honestly spread."
)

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
    """How a format escapes text, and its templates for bold and for a subscript."""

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
    for block, line in table.lines():
        for metric in table.metrics:
            cell, seeds = line.cells.get(metric.name), line.over_seeds.get(metric.name)
            if line.cells and not cell:
                continue
            low, high = (cell and cell.interval) or (None, None)
            record = {
                "row": line.name,
                "metric": metric.name,
                "mean": _mean(cell),
                "sem": cell and cell.sem,
                "n": cell and cell.n,
                "data": block.data,
                "origin": "quoted" if line.quoted else "computed",
                "low": low,
                "high": high,
                "seed_mean": _mean(seeds),
                "seed_sem": seeds and seeds.sem,
                "seeds": seeds and seeds.n,
                "trial": line.trial,
                "note": "; ".join(filter(None, [line.note, cell.note if cell else ""])),
                **block.conditions,
                "budget": line.budget,
                AVERAGED: cell.seeds if cell and not line.quoted else None,
            }
            if table.papers_sem:
                record[PAPERS_SEM] = cell and cell.independent_sem
            records.append(record)
    return _write_csv(records, ("row", "metric", "mean", "sem", "n", "data"))


def _mean(cell: Cell | None) -> float | None:
    return cell.mean if cell and not cell.failed else None


def _write_csv(records: Sequence[Mapping[str, object]], first: Sequence[str]) -> str:
    """Writes records as CSV. The `first` columns are there even if no record is."""
    names = list(dict.fromkeys(name for record in (first, *records) for name in record))
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(no_formula, names))
    writer.writerows([no_formula(record.get(name)) for name in names] for record in records)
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

    blocks = [block for block in table.blocks if not all(line.quoted for line in block.lines)]
    text: list[str] = []
    for block in blocks:
        # Metrics that the first block lacks are the reason for a later one, so they take priority.
        own, of_first = metrics_of(block), metrics_of(table.blocks[0])
        chosen = sorted(own, key=lambda metric: metric in of_first)[:_BRIEF_METRICS]
        metrics = [metric for metric in own if metric in chosen]
        lines = [line for line in block.lines if not line.quoted]
        rows = [[x.title, *(format_cell(x, m) for m in metrics), _seeds(x)] for x in lines]
        if text:
            text.append(f"  {block.title}")
        text += aligned([["", *(metric.title for metric in metrics), ""], *rows])
        text += (f"  {note}" for note in _cell_notes(lines, table.metrics, metrics, _AS_TEXT))
    data = dict.fromkeys(block.data for block in blocks)
    return "\n".join([f"{table.caption}; {' and '.join(data)} data", *text])


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Yields indented lines of columns, with the first flush left and the others flush right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for label, *cells in rows:
        yield "  ".join(["", label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()


def to_latex(table: Table) -> str:
    """Writes a `table` environment, which needs the packages booktabs and graphicx."""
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
    """Writes HTML, with each cell's interval below it, and a best seed's mean over seeds."""

    def cell(line: Line, metric: Metric) -> str:
        below = [_interval(line, metric)]
        if over_seeds := _over_seeds(line, metric):
            below.append(f"{len(line.trials)} seeds: {over_seeds}")
        small = "".join(f"<small>{text}</small>" for text in below if text)
        return f"<td>{format_cell(line, metric, _AS_HTML)}{small}"

    text, titles = html.escape, ["Model", *(metric.title for metric in table.metrics)]
    parts = [f'<div class="table"><h4>{text(table.caption)}</h4><div class="scroll"><table>']
    parts.append(f"<thead><tr>{''.join(f'<th>{text(title)}' for title in titles)}</thead>")
    for block in table.blocks:
        parts.append(f'<tr><th colspan="{len(titles)}"><div>{text(_title(block))}</div>')
        for line in block.lines:
            about = filter(None, (line.setting, _seeds(line), line.budget))
            setting = "".join(f"<br><small>{text(detail)}</small>" for detail in about)
            parts.append(f'<tr><th scope="row">{_label(line, _AS_HTML)}{setting}')
            parts += (cell(line, metric) for metric in table.metrics)
    notes = "".join(f"<li>{note}" for note in _notes(table, _AS_HTML))
    return "\n".join([*parts, f'</table></div><ul class="notes">{notes}</ul></div>'])


def table_files(results: Results, tables: Sequence[Table]) -> dict[Path, str]:
    """Returns the text of each file that the tables are written to."""
    texts = {}
    for table in tables:
        for suffix, layout in {"csv": to_csv, "md": to_markdown, "tex": to_latex}.items():
            texts[results.root / "tables" / f"{table.name}.{suffix}"] = layout(table)
        if table.headline or table.name == results.folder.name:
            metrics, points = _dvc_metrics(table), list(_dvc_points(table))
            texts[results.root / METRICS / f"{table.name}.json"] = json.dumps(metrics, indent=1)
            texts[results.root / PLOTS / f"{table.name}.csv"] = _write_csv(points, ["row"])
    return texts


def renderer_code() -> str:
    """Returns the hash of this code, by which the audit knows if it can expect the same text."""
    return hash_modules(to_csv)


def _dvc_metrics(table: Table) -> dict[str, dict[str, object]]:
    return {
        line.name: {"data": block.data}
        | {m.name: _mean(line.cells[m.name]) for m in table.metrics if m.name in line.cells}
        for block, line in table.lines()
    }


def _dvc_points(table: Table) -> Iterator[dict[str, object]]:
    """Yields each line's means. `dvc.yaml` plots `first metric`, which every experiment has."""
    for block, line in table.lines():
        means = {m.name: _mean(line.cells.get(m.name)) for m in table.metrics}
        first = next(iter(means.values()), None)
        yield {"row": f"{block.data}: {line.name}", **means, "first metric": first}


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _title(block: Block) -> str:
    conditions = "".join(f"; {name}: {value}" for name, value in block.conditions.items())
    return f"{block.title} (data: {block.data}{conditions})"


def _headings(table: Table, markup: _Markup) -> list[str]:
    over_seeds = ["95% interval", "Seeds", "Selected", "Budget"] if table.over_seeds else []
    return [*map(markup.text, ["Model", *(metric.title for metric in table.metrics), *over_seeds])]


def _label(line: Line, markup: _Markup) -> str:
    subscript = markup.subscript.format(markup.text(line.subscript)) if line.subscript else ""
    return markup.text(line.label) + subscript + (" (quoted)" if line.quoted else "")


def _rows(table: Table, block: Block, markup: _Markup) -> list[list[str]]:
    rows = []
    for line in block.lines:
        row = [_label(line, markup), *(format_cell(line, m, markup) for m in table.metrics)]
        if metric := table.over_seeds:
            seeds = "; mean ".join(filter(None, [_seeds(line), _over_seeds(line, metric)]))
            row += map(markup.text, [_interval(line, metric), seeds, line.setting, line.budget])
        rows.append(row)
    return rows


def _interval(line: Line, metric: Metric) -> str:
    cell = line.cells.get(metric.name)
    ends = cell.interval if cell and cell.interval else ()
    return " to ".join(f"{end:z.{metric.decimals}f}" for end in ends)


def _seeds(line: Line) -> str:
    """Says which of its seeds a line shows."""
    if line.averaged > 1:
        return f"mean of {line.averaged} seeds"
    if not line.over_seeds:
        return ""
    return f"best of {len(line.trials)} seeds" if len(line.trials) > 1 else "1 seed"


def _over_seeds(line: Line, metric: Metric) -> str:
    """Formats the mean over seeds, if the line has several and shows only its best."""
    cell = line.over_seeds.get(metric.name)
    if line.averaged > 1 or not cell or cell.sem is None or cell.failed:
        return ""
    return f"{cell.mean:.{metric.decimals}f} ± {cell.sem:.{metric.decimals}f}"


def format_cell(line: Line, metric: Metric, markup: _Markup = _AS_TEXT) -> str:
    if (cell := line.cells.get(metric.name)) is None:
        return markup.text("–") if line.cells else "failed"
    if cell.failed:
        return "failed"
    text = f"{cell.mean:.{metric.decimals}f}"
    if cell.sem is not None and metric.sem_decimals is not None:
        text += f" ± {cell.sem:.{metric.sem_decimals}f}"
    elif _lacks_error(cell, metric):
        text += " ± ?"
    return (markup.bold if metric.name in line.bold else "{}").format(markup.text(text))


def _lacks_error(cell: Cell | None, metric: Metric) -> bool:
    return bool(cell and cell.note == TOO_FEW and metric.sem_decimals is not None)


def _cell_notes(
    lines: Sequence[Line], metrics: Sequence[Metric], shown: Sequence[Metric], markup: _Markup
) -> Iterator[str]:
    """Says why any of the `metrics` failed, and why any of those `shown` lacks its error."""
    for line in lines:
        failed: dict[str, list[str]] = {}
        for metric in metrics:
            if (cell := line.cells.get(metric.name)) and cell.failed:
                failed.setdefault(cell.note, []).append(metric.title)
        for why, titles in failed.items():
            yield f"{_label(line, markup)}, " + markup.text(f"{', '.join(titles)}: {why}.")
    if any(_lacks_error(line.cells.get(m.name), m) for line in lines for m in shown):
        yield markup.text(f"± ?: {TOO_FEW}.")


def _notes(table: Table, markup: _Markup) -> list[str]:
    lines = [line for _, line in table.lines()]
    own = [f"{_label(line, markup)}: {markup.text(line.note)}." for line in lines if line.note]
    own += _cell_notes(lines, table.metrics, table.metrics, markup)
    more = list(table.notes)
    if any(line.averaged > 1 for line in lines):
        more.append("The error of a mean over seeds counts both the seeds and the examples.")
    if markup is not _AS_HTML and table.blocks:  # The report has this beside each row.
        more += _about_seeds(table, lines)
    return [*own, *map(markup.text, more)]


def _about_seeds(table: Table, lines: Sequence[Line]) -> list[str]:
    if metric := table.over_seeds:
        if any(_over_seeds(line, metric) for line in lines):
            return [f"The interval, and the mean ± SEM over seeds, are of {metric.title}."]
        return [f"The interval is of {metric.title}."]
    titles: dict[str, dict[str, None]] = {}
    for line in lines:
        titles.setdefault(_seeds(line), {})[line.title] = None
    return [
        f"{seeds.capitalize()}: {'; '.join(own) if len(titles) > 1 else 'every row'}."
        for seeds, own in titles.items()
        if seeds.endswith("seeds")
    ]
