"""Sums and medians by weight."""

import numpy as np

from wattshed.core.arrays import Floats, Ints


def totals(group: Ints, values: Floats) -> Floats:
    return np.asarray(np.bincount(group, values), float)


def weighted_median(values: Floats, weights: Floats) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
