"""Linear regression that outliers cannot bend, and that falls back on a prior where data is scarce."""

import numpy as np

from wattshed.core.arrays import Floats

REWEIGHTINGS = 2
# Errors under this share of the mean error count by their square, and larger ones by their size.
HUBER_SHARE = 0.5
NEGLIGIBLE_ERROR = 1e-6


def robust_ridge(signals: Floats, target: Floats, weights: Floats, prior: Floats, stiffness: float | Floats) -> Floats:
    """Coefficients for `signals` (signals, rows), by least absolute error with a Gaussian prior.

    `weights` says how much of an independent observation each row is. `stiffness` is the prior's precision.
    """
    coefficients, total = prior, weights.sum()
    for _ in range(REWEIGHTINGS if total > 0 else 0):
        errors = target - coefficients.astype(signals.dtype) @ signals
        typical = max(float((weights * np.abs(errors)).sum() / total), NEGLIGIBLE_ERROR)
        root = np.sqrt(weights / (typical * np.maximum(np.abs(errors), HUBER_SHARE * typical)))
        scaled = np.empty((len(signals) + 1, len(target)), signals.dtype)
        np.multiply(signals, root.astype(signals.dtype), out=scaled[:-1])
        scaled[-1] = errors * root
        products = (scaled @ scaled.T).astype(np.float64)
        # Rounding must not make collinear signals look informative.
        precision = stiffness + 100 * np.finfo(signals.dtype).eps * products.diagonal()[:-1]
        pull = products[:-1, -1] + precision * (prior - coefficients)
        coefficients = coefficients + np.linalg.solve(products[:-1, :-1] + np.diag(precision), pull)
    return coefficients
