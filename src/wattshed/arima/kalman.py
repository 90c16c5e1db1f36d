"""The Kalman filter of an ARMA process in Harvey's state-space form, for a batch of models at once.

    state[t + 1] = T state[t] + shock * e[t + 1]        value[t] = state[t][0]

T has the autoregressive coefficients in its first column and ones above its diagonal, and `shock` is 1 followed
by the moving-average coefficients. Variances are in units of the variance of e.
"""

from typing import NamedTuple

import numpy as np

from wattshed.core.arrays import Floats
from wattshed.core.jit import kernel

# Once a prediction's variance is this close to 1, the state is known and its covariance stops changing.
SETTLED = 1e-10
DIFFUSE_VARIANCE = 1e7


class Filtered(NamedTuple):
    errors: Floats
    """(models, values): one-step errors over their standard deviations, and 0 where a value is missing."""
    log_variance: Floats
    """(models,): the sum of the logarithms of those errors' variances."""
    states: Floats
    """(values + 1, size): the last model's state as expected from the values before each step."""


def run_filter(values: Floats, ar: Floats, ma: Floats, mean: Floats, *, stationary: bool = True) -> Filtered:
    """`ar` is (models, p), `ma` (models, q) and `mean` (models,). Unless `stationary`, the start is unknown."""
    models, size = len(ar), max(ar.shape[1], ma.shape[1] + 1)
    column, shock = np.zeros((2, models, size))
    column[:, : ar.shape[1]] = ar
    shock[:, 0], shock[:, 1 : 1 + ma.shape[1]] = 1, ma
    covariance = np.zeros((models, size + 1, size + 1))
    covariance[:, :size, :size] = (
        _stationary_covariance(column, shock) if stationary else DIFFUSE_VARIANCE * np.eye(size)
    )
    result = Filtered(np.zeros((models, len(values))), np.zeros(models), np.zeros((len(values) + 1, size + 1)))
    _filter(
        np.array(values, np.float64), column, shock, np.array(mean, np.float64), covariance, np.zeros(size + 1), *result
    )
    return result._replace(states=result.states[:, :size])


def _stationary_covariance(column: Floats, shock: Floats) -> Floats:
    """Solves P = T P T' + shock shock'."""
    models, size = column.shape
    transition = np.tile(np.eye(size, k=1), (models, 1, 1))
    transition[:, :, 0] = column
    both_sides = (transition[:, :, None, :, None] * transition[:, None, :, None, :]).reshape(models, size**2, size**2)
    added = (shock[:, :, None] * shock[:, None, :]).reshape(models, size**2, 1)
    return np.linalg.solve(np.eye(size**2) - both_sides, added).reshape(models, size, size)


@kernel()
def _filter(
    values: Floats,
    columns: Floats,
    shocks: Floats,
    means: Floats,
    covariances: Floats,
    first_row: Floats,
    errors: Floats,
    log_variance: Floats,
    states: Floats,
) -> None:
    """States, covariances and the scratch `first_row` end in a spare zero, which T shifts in."""
    size = columns.shape[1]
    for model in range(len(columns)):
        column, shock, covariance = columns[model], shocks[model], covariances[model]
        for step in range(len(values)):
            value, variance = values[step] - means[model], covariance[0, 0]
            error = value - states[step, 0]
            seen = value == value
            if seen and variance - 1 < SETTLED:
                errors[model, step] = error
                for i in range(size - 1):
                    states[step + 1, i] = column[i] * value + states[step, i + 1] + shock[i + 1] * error
                states[step + 1, size - 1] = column[size - 1] * value
                continue
            for i in range(size):
                first_row[i] = covariance[0, i]
            if seen:
                errors[model, step] = error / np.sqrt(variance)
                log_variance[model] += np.log(variance)
            else:
                value, error = states[step, 0], 0.0
            for i in range(size):
                states[step + 1, i] = column[i] * value + states[step, i + 1] + first_row[i + 1] * error / variance
                for j in range(size):
                    if seen:
                        change = -first_row[i + 1] * first_row[j + 1] / variance
                    else:
                        change = column[i] * (column[j] * variance + first_row[j + 1]) + column[j] * first_row[i + 1]
                    covariance[i, j] = covariance[i + 1, j + 1] + shock[i] * shock[j] + change
