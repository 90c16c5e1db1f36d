"""From a summary to k centres."""

import numpy as np

from wattshed.core.arrays import Floats
from wattshed.kmeans.assignment import inliers, nearest
from wattshed.kmeans.summary import Summary


def lloyd(
    points: Floats,
    centers: Floats,
    *,
    weights: Floats | None = None,
    outlier_fraction: float = 0.0,
    max_iterations: int = 100,
) -> Floats:
    """Lloyd's iterations from `centers`, which keep their order."""
    centers = centers.astype(points.dtype)
    for _ in range(max_iterations):
        labels, distances = nearest(points, centers)
        kept = inliers(distances, outlier_fraction) * (1.0 if weights is None else weights)
        members = (labels == np.arange(len(centers))[:, None]) * kept
        used, before = members.sum(1) > 0, centers.copy()
        centers[used] = members[used] @ points / members[used].sum(1, keepdims=True)
        if np.array_equal(before, centers):
            break
    return centers


def solve(summary: Summary, n_clusters: int, *, seed: int, outlier_fraction: float = 0.0) -> Floats:
    """`n_clusters` centres for the summarised points, or fewer if there are fewer distinct points."""
    rng = np.random.default_rng(seed)
    points, odds, chosen = summary.centers, summary.weights, []
    while len(chosen) < n_clusters and odds.sum() > 0:
        chosen.append(rng.choice(len(points), p=odds / odds.sum()))
        distances = nearest(points, points[chosen])[1]
        odds = summary.weights * distances * inliers(distances, outlier_fraction)
    return lloyd(points, points[chosen], weights=summary.weights, outlier_fraction=outlier_fraction)
