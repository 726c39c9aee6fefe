import numpy as np
import pandas as pd


def with_column(cells, sep=",", rows=24, name="a"):
    """A table with the input `a`, whose cells repeat."""
    return pd.DataFrame({name: np.resize(cells, rows), "price": range(rows)}).to_csv(
        index=False, sep=sep
    )
