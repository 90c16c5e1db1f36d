"""Automatic order selection: differences by the KPSS test, then p and q by the Bayesian information criterion."""

from itertools import product

import numpy as np

from wattshed.arima.estimation import differenced, fewest_values, fit_differenced
from wattshed.arima.model import Arima, Order
from wattshed.arima.regression import LagRegression
from wattshed.core.arrays import Floats
from wattshed.core.errors import InputError

MOST_DIFFERENCES = 2
KPSS_AT_5_PERCENT = 0.463


def select(
    series: Floats,
    *,
    most_p: int = 3,
    most_q: int = 3,
    d: int | None = None,
    finalists: int = 4,
    tolerance: float = 1e-3,
) -> Arima:
    """The best model up to these orders. Quick estimates rank them all, and the `finalists` are fitted exactly."""
    if d is None:
        d = next((d for d in range(MOST_DIFFERENCES) if _is_stationary(differenced(series, d))), MOST_DIFFERENCES)
    values = differenced(series, d)
    known = int(np.isfinite(values).sum())
    orders = [Order(p, d, q) for p, q in product(range(most_p + 1), range(most_q + 1))]
    if not (orders := [order for order in orders if fewest_values(order) <= known]):
        raise InputError(f"ARIMA needs {fewest_values(Order(0, d, 0))} values, but there are {known}.")
    regression = LagRegression(values, most_p, most_q)

    def penalty(order: Order) -> float:
        return (order.p + order.q) * float(np.log(known))

    orders.sort(key=lambda order: known * np.log(regression.squared_error(order.p, order.q)) + penalty(order))
    fitted = [fit_differenced(values, order, regression, tolerance) for order in orders[:finalists]]
    return min(fitted, key=lambda model: penalty(model.order) - 2 * model.log_likelihood)


def kpss_statistic(values: Floats, lags: int) -> float:
    """Kwiatkowski, Phillips, Schmidt and Shin's statistic, which is large where the level wanders."""
    centered = values - values.mean()
    covariances = np.correlate(np.concatenate([centered, np.zeros(lags)]), centered)
    long_run = 2 * covariances @ (1 - np.arange(lags + 1) / (lags + 1)) - covariances[0]
    return float(np.sum(np.cumsum(centered) ** 2) / (len(values) * long_run)) if long_run > 0 else 0.0


def _is_stationary(values: Floats) -> bool:
    known = values[~np.isnan(values)]
    if np.isfinite(np.diff(values)).sum() < fewest_values(Order(1, 0, 1)) or np.ptp(known) == 0:
        return True
    return kpss_statistic(known, lags=int(12 * (len(known) / 100) ** 0.25)) < KPSS_AT_5_PERCENT
