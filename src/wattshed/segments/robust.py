"""Keeping a few wild or planted meters from bending the segments."""

import numpy as np

from wattshed.core.arrays import Bools, Floats, Ints
from wattshed.kmeans import lloyd, nearest

# A freak is far from all but this share of the fleet: so far, by both of the two measures below.
COMPANY_SHARE = 0.05
FREAK_TIMES_NORM, FREAK_TIMES_ISOLATION, ORDINARY_QUANTILE = 2.0, 3.0, 0.9
# A shape is a misfit beyond all of these: a distance in mean loads, multiples of quantiles of every meter's distance,
# and a multiple of the widest segment's median.
LEAST_MISFIT, MISFIT_TIMES_QUANTILE, MISFIT_TIMES_WIDEST = 0.5, {0.9: 3.0, 0.95: 1.5}, 2.0
# In a small fleet, odd meters set those quantiles themselves. There a shape is a loner beyond all of these: a distance
# in mean loads, multiples of quantiles again, and a share of the whole fleet's scatter held by that one meter.
LEAST_LONER, LONER_TIMES_QUANTILE, LONER_SHARE_OF_SCATTER = 0.4, {0.5: 3.0, 0.9: 1.0}, 0.1
_ROOM_TO_SETTLE = 1.05
# A meter this many times the size of all but the largest few is taken for a wrong unit or a substation.
FREAK_TIMES_SIZE, LARGE_QUANTILE = 100.0, 0.95
# A member pulls on its centre only within this many times the segment's median distance.
REACH_TIMES_MEDIAN = 3.0

_REFERENCE_METERS, _BLOCK_POINTS = 400, 256
_MOST_ROUNDS = 10


def isolation(points: Floats, sample: Floats) -> Floats:
    """How far each point must look to find `COMPANY_SHARE` of the sampled meters, and one besides itself."""
    reference = sample[:: -(-len(sample) // _REFERENCE_METERS)]
    origin = np.median(reference, axis=0)
    right = (reference - origin).astype(np.float64)
    rank = min(max(int(COMPANY_SHARE * len(reference)), 1), len(reference) - 1)

    def measure(block: Floats) -> Floats:
        left = (block - origin).astype(np.float64)
        scores = np.einsum("ij,ij->i", right, right) - 2 * left @ right.T
        squared: Floats = np.partition(scores, rank)[:, rank] + np.einsum("ij,ij->i", left, left)
        return np.sqrt(np.maximum(squared, 0))

    return np.concatenate(
        [measure(points[first : first + _BLOCK_POINTS]) for first in range(0, len(points), _BLOCK_POINTS)]
    )


def freak_distance(sample: Floats) -> float:
    """The distance from the others at which a meter is a freak. Quantiles keep the freaks from setting it."""
    usual_norm = np.median(np.linalg.norm(sample.astype(np.float64), axis=1))
    wide_isolation = np.quantile(isolation(sample, sample), ORDINARY_QUANTILE, method="lower")
    return float(max(FREAK_TIMES_NORM * usual_norm, FREAK_TIMES_ISOLATION * wide_isolation))


def misfit_distance(labels: Ints, squared_distances: Floats) -> float:
    """The distance from its centre at which a shape is unlike its segment, judged by how well the others fit."""
    distances = np.sqrt(squared_distances)
    widest = max(np.quantile(distances[labels == label], 0.5, method="higher") for label in np.unique(labels))
    by_fleet = (times * np.quantile(distances, share, method="lower") for share, times in MISFIT_TIMES_QUANTILE.items())
    return float(max(LEAST_MISFIT, MISFIT_TIMES_WIDEST * widest, *by_fleet))


def loner_distance(points: Floats, labels: Ints, squared_distances: Floats, fewest: int) -> float:
    """The distance at which one shape would outweigh the differences between segments. Each keeps `fewest` members."""
    distances = np.sqrt(squared_distances)
    core = max(np.sort(distances[labels == label])[:fewest][-1] for label in np.unique(labels))
    by_fleet = (times * np.quantile(distances, share) for share, times in LONER_TIMES_QUANTILE.items())
    by_scatter = np.sqrt(LONER_SHARE_OF_SCATTER * len(points) * points.var(0).sum())
    return float(max(LEAST_LONER, _ROOM_TO_SETTLE * core, by_scatter, *by_fleet))


def freak_size_kw(size_kw: Floats) -> float:
    return FREAK_TIMES_SIZE * float(
        np.quantile(size_kw, LARGE_QUANTILE, method="lower" if len(size_kw) > 2 else "higher")
    )


def steady_centers(points: Floats, weights: Floats, centers: Floats) -> Floats:
    """Lloyd's iterations on the members within reach of their centre, until those members stay the same.

    Centres keep their order. Fewer than half of a segment's members cannot move it beyond the reach of the rest.
    """
    pulling = None
    for _ in range(_MOST_ROUNDS):
        before, pulling = pulling, _within_reach(*nearest(points, centers), weights, len(centers))
        if before is not None and np.array_equal(before, pulling):
            break
        centers = lloyd(points, centers, weights=weights * pulling)
    return centers


def refined_centers(points: Floats, weights: Floats, centers: Floats, fewest: int) -> Floats:
    """`steady_centers`, unless they would shrink a segment to under `fewest`, as a few odd meters can."""
    refined = steady_centers(points, weights, centers)
    before, after = (np.bincount(nearest(points, each)[0], weights, len(centers)) for each in (centers, refined))
    return centers if (after < np.minimum(before, fewest)).any() else refined


def _within_reach(labels: Ints, squared_distances: Floats, weights: Floats, k: int) -> Bools:
    order = np.argsort(squared_distances)
    order = order[np.argsort(labels[order].astype(np.uint16), kind="stable")]
    sizes = np.bincount(labels, weights, k)
    middle = np.searchsorted(np.cumsum(weights[order]), np.cumsum(sizes) - sizes / 2, side="right")
    medians = squared_distances[order[np.minimum(middle, len(order) - 1)]]
    close: Bools = squared_distances <= REACH_TIMES_MEDIAN**2 * medians[labels]
    return close & (weights > 0)
