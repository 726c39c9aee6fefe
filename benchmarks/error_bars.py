"""How often the 95% intervals hold the true mean, and how wide they are, in simulations.

python benchmarks/error_bars.py
"""

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from disco.scoring import error_bar

RUNS = 1000
COUNTS = (150, 500, 2000, 8000)
CORRELATIONS = (0, 0.2, 0.5, 0.8, 0.9, 0.95, 0.98)


def series(rng: np.random.Generator, count: int, correlation: float, skewed: bool) -> NDArray:
    """A stationary first-order autoregression, with mean 0 and variance 1."""
    shocks = rng.exponential(size=count + 500) - 1 if skewed else rng.normal(size=count + 500)
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], shocks)[500:]


def true_error(count: int, correlation: float, share: float = 1) -> float:
    lags = np.arange(1, count)
    return np.sqrt((1 + 2 * share * ((1 - lags / count) * correlation**lags).sum()) / count)


def report(title: str, bars: list, error: float) -> None:
    """Coverage and width are of the intervals that were given. `missed` is of all runs."""
    ends = np.array([bar.interval for bar in bars if bar.interval]).reshape(-1, 2)
    held, widths = (ends[:, 0] < 0) & (ends[:, 1] > 0), np.ptp(ends, axis=1) / (2 * 1.96 * error)
    same = np.mean([abs((bar.sem or 0) / bar.independent_sem - 1) < 0.1 for bar in bars])
    print(
        f"{title:<36} effective {error**-2:6.0f}  too few {1 - len(ends) / len(bars):6.1%}  "
        f"covers {held.mean():6.1%}  missed {(~held).sum() / len(bars):5.1%}  "
        f"width {widths.mean():.2f}  over twice {np.mean(widths > 2):5.1%}  as SEM {same:6.1%}",
        flush=True,
    )


def main() -> None:
    rng = np.random.default_rng(0)
    for kind, share in (("normal", 1), ("skewed", 1), ("half noise", 0.5)):
        for count in COUNTS:
            for correlation in CORRELATIONS:
                bars = []
                for _ in range(RUNS):
                    slow = np.sqrt(share) * series(rng, count, correlation, kind == "skewed")
                    values = slow + np.sqrt(1 - share) * rng.normal(size=count)
                    bars.append(error_bar(values, ordered=True))
                error = true_error(count, correlation, share)
                report(f"{kind}, {count}, {correlation}", bars, error)
    for groups in (4, 10, 50):
        sizes = rng.geometric(0.05, groups)
        labels = np.repeat(np.arange(groups), sizes)
        draws = (
            rng.normal(size=groups)[labels] + rng.normal(size=len(labels)) for _ in range(RUNS)
        )
        error = np.sqrt((sizes**2).sum() + len(labels)) / len(labels)
        report(f"{groups} unequal groups", [error_bar(x, groups=labels) for x in draws], error)
    for seeds in (2, 3, 5):
        for spread in (0, 0.05, 0.15, 0.5):
            bars = [
                error_bar(rng.normal(size=400) + spread * rng.normal(size=(seeds, 1)))
                for _ in range(RUNS)
            ]
            report(f"{seeds} seeds, spread {spread}", bars, np.sqrt(1 / 400 + spread**2 / seeds))


if __name__ == "__main__":
    main()
