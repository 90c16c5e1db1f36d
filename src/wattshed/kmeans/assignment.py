"""Each point's nearest centre."""

import numpy as np

from wattshed.core.arrays import Bools, Floats, Ints


def nearest(points: Floats, centers: Floats) -> tuple[Ints, Floats]:
    """The index of each point's nearest centre, and the squared distance to it."""
    origin = centers.mean(0, dtype=np.float64)
    shifted, targets = points - origin, centers - origin
    labels = ((targets**2).sum(1) - 2 * shifted @ targets.T).argmin(1).astype(np.int32)
    return labels, ((shifted - targets[labels]) ** 2).sum(1)


def inliers(squared_distances: Floats, outlier_fraction: float) -> Bools:
    """False for the farthest `outlier_fraction` of the points, rounded down."""
    kept = np.ones(len(squared_distances), bool)
    kept[np.argsort(-squared_distances, kind="stable")[: int(outlier_fraction * len(kept))]] = False
    return kept
