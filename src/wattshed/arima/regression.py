"""Hannan and Rissanen's quick ARMA estimates: regress on past values and on the errors of a long autoregression."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wattshed.core.arrays import Floats

LONG_ORDER = 20
# Keeps the normal equations solvable where lags are collinear.
RIDGE = 1e-9


class LagRegression:
    """Every ARMA(p,q) up to the given orders, from one matrix of products. A missing value counts as the mean."""

    def __init__(self, values: Floats, most_p: int, most_q: int) -> None:
        centered = np.nan_to_num(values - np.nanmean(values))
        centered /= np.abs(centered).max() or 1.0
        lags = [_lagged(centered, most_p), _lagged(_long_errors(centered), most_q)[1:]]
        columns = np.vstack(lags)[:, ~np.isnan(values)]
        self._products = columns @ columns.T + RIDGE * np.eye(len(columns))
        self._most_p = most_p

    def coefficients(self, p: int, q: int) -> tuple[Floats, Floats]:
        """The autoregressive and the moving-average coefficients."""
        solution, _ = self._solve(p, q)
        return solution[:p], solution[p:]

    def squared_error(self, p: int, q: int) -> float:
        """In proportion to the sum of squared one-step errors."""
        return self._solve(p, q)[1]

    def _solve(self, p: int, q: int) -> tuple[Floats, float]:
        used = np.array([*range(1, p + 1), *range(self._most_p + 1, self._most_p + q + 1)], np.intp)
        with_target = self._products[0, used]
        solution = np.linalg.solve(self._products[used[:, None], used], with_target)
        return solution, max(float(self._products[0, 0] - solution @ with_target), RIDGE)


def _lagged(values: Floats, lags: int) -> Floats:
    """Row k is `values` delayed by k steps."""
    return sliding_window_view(np.concatenate([np.zeros(lags), values]), len(values))[::-1]


def _long_errors(centered: Floats) -> Floats:
    """The one-step errors of a long Yule-Walker autoregression."""
    order = min(LONG_ORDER, len(centered) // 4)
    covariances = np.correlate(np.concatenate([centered, np.zeros(order)]), centered)
    toeplitz = covariances[np.abs(np.arange(order) - np.arange(order)[:, None])] + RIDGE * np.eye(order)
    return np.convolve(centered, np.append(1, -np.linalg.solve(toeplitz, covariances[1:])))[: len(centered)]
