"""Prints the scores of a table's model."""

from collections.abc import Mapping
from typing import Any

TITLES = {
    "prob_loss": "Energy score",
    "mae": "Median's error",
    "coverage90": "In 90% interval",
    "accuracy": "Labels right",
}
_PER_CENT = ("coverage90", "accuracy")
_UNKNOWN = " ± ?"


def score_cells(scores: Mapping[str, Any]) -> dict[str, str]:
    """By its title, each metric's mean ± SEM, from the tensors of `score_chunks`."""
    from disco.scoring.uncertainty import summarise

    found, cells = summarise({name: each.numpy() for name, each in scores.items()}), {}
    for metric in (metric for metric in TITLES if metric in found):
        bar, share = found[metric], metric in _PER_CENT
        error = _UNKNOWN if bar.too_few else ""
        if bar.sem is not None:
            error = f" ± {_rounded(bar.sem, 1 if share else 2)}"
        cells[TITLES[metric]] = (
            f"{bar.mean:.0f}{error}%" if share else _rounded(bar.mean, 4) + error
        )
    return cells


def score_table(scores: Mapping[str, Mapping[str, Any]]) -> str:
    from disco.scoring.uncertainty import TOO_FEW

    rows = {name: score_cells(each) for name, each in scores.items()}
    titles = list(next(iter(rows.values())))
    lines = {"Mean ± SEM": titles} | {name: list(row.values()) for name, row in rows.items()}
    text = "\n".join(
        f"{name:<24}" + "".join(f"  {cell:>16}" for cell in cells) for name, cells in lines.items()
    )
    return f"{text}\n{_UNKNOWN.strip()}: {TOO_FEW}." if _UNKNOWN in text else text


def _rounded(value: float, digits: int) -> str:
    """To so many digits, and with no exponent unless it is huge or tiny."""
    return f"{float(f'{value:.{digits}g}'):.8g}"
