"""Exact Gaussian maximum likelihood, posed as least squares and solved by Levenberg-Marquardt.

With the variance concentrated out, the likelihood is greatest where the sum of squares of the filter's standardised
errors, each times the geometric mean of their standard deviations, is least.
"""

from collections.abc import Callable

import numpy as np

from wattshed.arima.kalman import run_filter
from wattshed.arima.model import Arima, Order
from wattshed.arima.regression import LagRegression
from wattshed.core.arrays import Floats
from wattshed.core.errors import InputError

MOST_ITERATIONS = 60
DERIVATIVE_STEP = 1e-6
FIRST_DAMPING, MOST_DAMPING = 1e-4, 1e6
# Partial autocorrelations stay this far inside (-1, 1), so that the stationary covariance exists.
LARGEST_PARTIAL, LARGEST_FIRST_PARTIAL = 0.9999, 0.98


def fewest_values(order: Order) -> int:
    """How many differenced values `fit` needs."""
    return 2 * (order.p + order.q) + 4


def can_fit(series: Floats, order: Order) -> bool:
    """Whether `series` has enough values for a model of this order."""
    return bool(np.isfinite(differenced(series, order.d)).sum() >= fewest_values(order))


def fit(series: Floats, order: tuple[int, int, int], *, tolerance: float = 1e-4) -> Arima:
    """The stationary, invertible model of this order that makes `series` most likely.

    The search stops once a step would add less than `tolerance` to the log-likelihood.
    """
    order = Order(*order)
    if min(order) < 0:
        raise InputError(f"The order is {tuple(order)}; p, d and q are whole numbers from 0.")
    if not can_fit(series, order):
        raise InputError(f"{order} needs at least {fewest_values(order)} values after differencing.")
    values = differenced(series, order.d)
    return fit_differenced(values, order, LagRegression(values, order.p, order.q), tolerance)


def differenced(series: Floats, differences: int) -> Floats:
    values = np.asarray(series, np.float64)
    if values.ndim != 1 or np.isinf(values).any():
        raise InputError("A series is a one-dimensional array of finite numbers, with NaN for a missing one.")
    return np.diff(values, differences)


def fit_differenced(values: Floats, order: Order, regression: LagRegression, tolerance: float) -> Arima:
    """`fit`, starting from the regression's estimates."""
    p, d, q = order
    known = values[~np.isnan(values)]
    center = 0.0 if d else float(known.mean())
    scale = float(np.sqrt(np.mean((known - center) ** 2)))
    if scale <= np.finfo(float).eps * len(known) * abs(center):
        return Arima(np.zeros(p), d, np.zeros(q), center, 0.0, np.inf)
    standard = (values - center) / scale

    def unpack(free: Floats) -> tuple[Floats, Floats, Floats]:
        partials = LARGEST_PARTIAL * np.tanh(free[:, : p + q])
        return _from_partials(partials[:, :p]), -_from_partials(partials[:, p:]), free[:, p + q :].sum(1)

    def residuals(free: Floats) -> Floats:
        errors, log_variance, _ = run_filter(standard, *unpack(free))
        errors *= np.exp(log_variance / (2 * len(known)))[:, None]
        return errors

    first_ar, first_ma = regression.coefficients(p, q)
    free = np.concatenate([np.arctanh(_to_partials(first_ar)), np.arctanh(_to_partials(-first_ma)), [0.0] * (d == 0)])
    ar, ma, mean = unpack(_least_squares(residuals, free, 2 * tolerance / len(known))[None])
    errors, log_variance, _ = run_filter(standard, ar, ma, mean)
    variance = max(scale**2 * float(errors[0] @ errors[0]) / len(known), float(np.finfo(float).tiny))
    log_likelihood = -0.5 * (len(known) * (np.log(2 * np.pi * variance) + 1) + log_variance[0])
    return Arima(ar[0], d, ma[0], center + scale * float(mean[0]), variance, float(log_likelihood))


def _least_squares(residuals: Callable[[Floats], Floats], free: Floats, relative_tolerance: float) -> Floats:
    """`residuals` maps rows of parameters to rows of residuals, so one call gives the value and the Jacobian."""
    identity = np.eye(len(free))
    nudges = np.vstack([np.zeros(len(free)), DERIVATIVE_STEP * identity])
    rows, damping = residuals(free + nudges), FIRST_DAMPING
    for _ in range(MOST_ITERATIONS):
        jacobian, cost = (rows[1:] - rows[0]) / DERIVATIVE_STEP, rows[0] @ rows[0]
        gradient = jacobian @ rows[0]
        step = np.linalg.lstsq(jacobian @ jacobian.T + damping * cost * identity, -gradient)[0]
        if -gradient @ step <= relative_tolerance * cost or damping > MOST_DAMPING:
            break
        tried = residuals(free + step + nudges)
        if tried[0] @ tried[0] < cost:
            free, rows, damping = free + step, tried, damping / 10
        else:
            damping *= 10
    return free


def _from_partials(partials: Floats) -> Floats:
    """The Durbin-Levinson recursion on each row. Partials inside (-1, 1) give a stationary autoregression."""
    coefficients = partials.copy()
    for lag in range(1, partials.shape[1]):
        coefficients[:, :lag] -= partials[:, lag, None] * coefficients[:, lag - 1 :: -1]
    return coefficients


def _to_partials(coefficients: Floats) -> Floats:
    """The inverse of `_from_partials`, pulling an autoregression that is not stationary back inside."""
    partials = coefficients.copy()
    for lag in reversed(range(len(partials))):
        partials[lag] = last = min(max(partials[lag], -LARGEST_FIRST_PARTIAL), LARGEST_FIRST_PARTIAL)
        partials[:lag] = (partials[:lag] + last * partials[:lag][::-1]) / (1 - last**2)
    return partials
