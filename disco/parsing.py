"""The one parser of numbers, for tables, pose files and command-line options."""

from collections.abc import Collection
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Mark = Literal[".", ","]
MARKS: tuple[Mark, ...] = (".", ",")

_GROUPING = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}
_NUMBER = {
    mark: rf"^[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:[eE][+-]?\d+)?$"
    for mark, grouping in _GROUPING.items()
}


def parse_numbers(texts: Collection[str], mark: Mark = ".") -> NDArray[np.float64]:
    """Reads each text as a number with the given decimal mark, or as NaN if it is none.

    Thousands may be grouped by spaces, apostrophes or the other mark.

    Examples:
        >>> parse_numbers(["1.234,5", " −2e3", "1.5", "nan"], ",").tolist()
        [1234.5, -2000.0, nan, nan]
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = _trimmed(texts)
    cells = pc.if_else(pc.match_substring_regex(cells, _NUMBER[mark]), cells, None)
    plain = pc.replace_substring(pc.replace_substring_regex(cells, _GROUPING[mark], ""), ",", ".")
    return np.array(plain.cast(pa.float64()))


def are_numbers(texts: Collection[str]) -> NDArray[np.bool_]:
    """Whether each text is a number, with either decimal mark."""
    import pyarrow.compute as pc

    return np.array(pc.match_substring_regex(_trimmed(texts), "|".join(_NUMBER.values())), bool)


def _trimmed(texts: Collection[str]) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = pc.utf8_trim_whitespace(pa.array(texts, pa.large_string()))
    return pc.replace_substring(cells, "−", "-")
