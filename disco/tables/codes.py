"""Numbers such as -999 that stand for a missing value."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from disco.tables.cells import Hints
from disco.tables.names import list_names

CONVENTIONAL = (
    *(-99, -999, -9999, -99_999, -999_999, -99.9, -99.99, -999.9, -999.99, -9999.9, -32_768),
    *(-998, -9998, 998, 9998),
    *(99, 999, 9999, 99_999, 999_999, 9_999_999, 999.9, 9999.9, 32_767, 65_535),
)
_LOCAL = (-1, -9, -100, -200, -500, -1000)
"""These may be a lost stake, so in a target they are codes only if other columns share them."""
_FEWEST_SHARING = 3
_FEWEST_VALUES = 4
"""Among fewer distinct values, a large one may be a price or a payout."""


def find_codes(
    numbers: pd.DataFrame, targets: Collection[str]
) -> tuple[dict[str, list[float]], list[str]]:
    """For each column, the codes that lie far outside its other values, whether it has them or not.

    A value at which a column is capped lies next to the others, and so is no code. The notes name
    any value that could be a code or not.
    """
    local = {name: _local_code(column.to_numpy()) for name, column in numbers.items()}
    counts = Counter(code for code, _ in local.values())
    shared = {code for code, is_far in local.values() if is_far and counts[code] >= _FEWEST_SHARING}
    found, notes = {}, []
    for name, column in numbers.items():
        values, (code, is_far) = column.to_numpy(), local[name]
        # An input's gap is learnt from, whereas a target's loses the row.
        own = [code] if code in shared or (is_far and name not in targets) else []
        if codes := _far_from(values[~np.isnan(values) & ~are_among(values, own)]) + own:
            found[name] = codes
        if code and not own:
            notes.append(
                f"{code:g} lies apart from the other values of {name!r}, but is read as a number. "
                "If it stands for no value, say that it is missing"
            )
    return found, notes


def without_codes(
    values: pd.DataFrame, codes: Mapping[str, Sequence[float]], hints: Hints
) -> tuple[pd.DataFrame, list[str]]:
    """Puts NaN in place of each column's codes. Also returns a note for each code that occurred."""
    blanked, places = {}, defaultdict(list)
    for name in (name for name in values if name in codes):
        column = values[name]
        if (coded := are_among(column.to_numpy(), codes[name])).any():
            blanked[name] = column.mask(coded)
            for code in column[coded].unique():
                places[f"{code:.7g}"].append(name)
    advice = hints.advise(
        "If it is a value, name the column in the estimator's `keep`", keep="If it is a value"
    )
    notes = [
        f"{code} lies far from the other values of {list_names(names)}, and counts as missing."
        + advice
        for code, names in places.items()
    ]
    if blanked:
        values = values.copy(deep=False)
        values[list(blanked)] = pd.DataFrame(blanked)
    return values, notes


def are_among(values: NDArray, codes: Sequence[float]) -> NDArray[np.bool_]:
    """Compares in single precision, in which a file may have stored -999.9."""
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32), np.array(codes, np.float32))


def _far_from(values: NDArray) -> list[float]:
    others = values[~are_among(values, CONVENTIONAL)]
    if not len(others):
        return []
    low, high = others.min(), others.max()
    span, varied = high - low, len(pd.unique(others)) >= _FEWEST_VALUES
    below = [code for code in CONVENTIONAL if code < 0 and (low >= 0 or low - code > span / 2)]
    # A long upper tail is common, so a code must clear it by far, and by much more than its level.
    above = [code for code in CONVENTIONAL if code - high > max(10 * span, abs(high))]
    return below + [code for code in above if code > 0 and varied]


def _local_code(values: NDArray) -> tuple[float, bool]:
    """The least value if it is round, recurs and lies apart, or else 0; and whether it is far."""
    known = values[~np.isnan(values) & ~are_among(values, CONVENTIONAL)]
    if not len(known) or (code := float(known.min())) not in _LOCAL or (known == code).sum() < 2:
        return 0, False
    if len(pd.unique(others := known[known != code])) < _FEWEST_VALUES:
        return 0, False
    is_far = bool(others.min() - code > np.ptp(others))
    only_negative = others.min() >= 0 and others.min() - code > 1  # A count may start at -1.
    return code if is_far or only_negative else 0, is_far
