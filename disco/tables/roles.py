"""What a user says of the rows themselves: their weights, groups and times."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from disco.errors import InputError

Roles = dict[str, NDArray]
"""Any of `weight`, `group` as codes, and `time` as numbers, with a value for each row."""


def encode_roles(count: int, **given: ArrayLike | None) -> Roles:
    """Takes `weight`, `group` and `time`, and leaves out those that are None."""
    roles = {}
    for role, values in ((role, each) for role, each in given.items() if each is not None):
        column = values if isinstance(values, pd.Series) else np.asarray(values)
        if column.shape != (count,):
            raise InputError(f"{count:,} rows need one {role} each, not the shape {column.shape}")
        column = pd.Series(column)
        _refuse(column, column.isna().to_numpy(), f"has no {role}")
        roles[role] = _ENCODERS[role](column)
    return roles


def _weights(column: pd.Series) -> NDArray:
    weights = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, copy=True)
    odd = ~(np.isfinite(weights) & (weights >= 0)) | (column.dtype.kind in "mM")
    _refuse(column, odd, "has a weight that is no number from 0 up")
    if not weights.any():
        raise InputError("all the weights are zero")
    return weights


def _groups(column: pd.Series) -> NDArray:
    return pd.factorize(column.astype(str), sort=True)[0]


def _times(column: pd.Series) -> NDArray:
    column = column.dt.to_timestamp() if isinstance(column.dtype, pd.PeriodDtype) else column
    if pd.api.types.infer_dtype(column) in ("date", "datetime"):
        column = pd.to_datetime(column, utc=True)
    elif pd.api.types.is_string_dtype(column) and column.str.match(r"\d{4}-\d\d").all():
        column = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
    times = (
        pd.to_numeric(column, errors="coerce").where(column.notna()).to_numpy(np.float64, copy=True)
    )
    _refuse(
        column,
        ~np.isfinite(times),
        "has a time that is neither a number nor a date such as 2024-01-31",
    )
    return times


def _refuse(column: pd.Series, odd: NDArray, fault: str) -> None:
    if odd.any():
        place = f"{column.index.name or 'row'} {column.index[odd.argmax()]}"
        where = f", in {column.name!r}" if isinstance(column.name, str) else ""
        raise InputError(f"{place} {fault}{where}")


_ENCODERS = {"weight": _weights, "group": _groups, "time": _times}
