"""Fewer centres from many, by Ward's rule: merge the pair that adds least to the cost."""

import numpy as np

from wattshed.core.arrays import Floats
from wattshed.core.jit import REORDER_SUMS, kernel


def merge_centers(means: Floats, masses: Floats, count: int, outlier_cost: float) -> Floats:
    """`count` centres from more. A cluster is dropped instead where `outlier_cost` per unit of mass is cheaper."""
    used = masses > 0
    means, masses = means[used], masses[used]
    _merge_in_place(means, masses, count, outlier_cost)
    return means[masses > 0]


@kernel(fastmath=REORDER_SUMS)
def _merge_in_place(means: Floats, masses: Floats, count: int, outlier_cost: float) -> None:
    """A merged or dropped cluster is left with no mass."""
    total, dimensions = means.shape
    partners = np.empty(total, np.intp)
    costs = np.empty(total)
    kept = gone = -1
    for _ in range(total - count):
        cheapest = -1
        for one in range(total):
            if masses[one] == 0:
                continue
            # A merged pair is no closer to a third cluster than the closer of the two was, so other partners stand.
            if gone < 0 or one == kept or partners[one] == kept or partners[one] == gone:
                partners[one], costs[one] = one, masses[one] * outlier_cost
                for other in range(total):
                    if other != one and masses[other] > 0:
                        distance = means.dtype.type(0)
                        for j in range(dimensions):
                            gap = means[one, j] - means[other, j]
                            distance += gap * gap
                        cost = distance * masses[one] * masses[other] / (masses[one] + masses[other])
                        if cost < costs[one]:
                            partners[one], costs[one] = other, cost
            if cheapest < 0 or costs[one] < costs[cheapest]:
                cheapest = one
        gone, kept = cheapest, partners[cheapest]
        masses[kept] += masses[gone]
        share = masses[gone] / masses[kept]
        for j in range(dimensions):
            means[kept, j] += share * (means[gone, j] - means[kept, j])
        masses[gone] = 0
