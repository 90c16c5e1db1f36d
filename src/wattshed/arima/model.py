"""A fitted ARIMA model and its forecasts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wattshed.arima.kalman import run_filter
from wattshed.core.arrays import Floats, Ints


class Order(NamedTuple):
    """Autoregressive terms, differences and moving-average terms."""

    p: int
    d: int
    q: int

    def __str__(self) -> str:
        return f"ARIMA({self.p},{self.d},{self.q})"


@dataclass(frozen=True)
class Arima:
    """w[t] = ar[0] w[t-1] + ... + e[t] + ma[0] e[t-1] + ..., where w is the series less `mean`, differenced.

    A model that differences has no mean, and so no drift.
    """

    ar: Floats
    differences: int
    ma: Floats
    mean: float
    variance: float
    """Of e."""
    log_likelihood: float

    @property
    def order(self) -> Order:
        return Order(len(self.ar), self.differences, len(self.ma))

    def forecast(self, series: Floats, steps: int) -> Floats:
        """The `steps` values expected after `series`."""
        return np.ravel(self.forecast_from(series, np.array([len(series)]), steps))

    def forecast_from(self, series: Floats, origins: Ints, steps: int) -> Floats:
        """(origins, steps): the forecast of `series[:origin]` for each origin, all from one pass."""
        polynomial = np.append(1, -self.ar)
        for _ in range(self.differences):
            polynomial = np.convolve(polynomial, [1, -1])
        ar, mean = -polynomial[None, 1:], np.array([self.mean])
        states = run_filter(series, ar, self.ma[None], mean, stationary=not self.differences).states
        # How one unit carries forward is what the filter expects of the missing values that follow it.
        size = states.shape[1]
        impulse = np.concatenate([np.zeros(size), [1], np.full(steps, np.nan)])
        carried = run_filter(impulse, ar, np.zeros((1, 0)), np.zeros(1), stationary=False).states[size + 1 : -1, 0]
        response = np.concatenate([np.zeros(size - 1), [1], carried])
        loadings = response[size - 1 + np.arange(steps) - np.arange(size)[:, None]]
        forecasts: Floats = self.mean + states[origins] @ loadings
        return forecasts
