"""k centres for weighted points: k-means++, and then a search that gets out of Lloyd's local optima."""

import math

import numpy as np

from wattshed.core.arrays import Floats
from wattshed.kmeans.assignment import Assignment
from wattshed.kmeans.refinement import MAX_ITERATIONS, iterate, refill
from wattshed.kmeans.seeding import draw, kmeans_plus_plus
from wattshed.kmeans.summary import Summary, distinct
from wattshed.kmeans.ward import merge_centers

# Small problems get more rounds, as many as fit this number of multiplications in one iteration of each.
_SEARCH_WORK = 1.2e8
_MIN_ROUNDS, _MAX_ROUNDS = 3, 12
_PATIENCE = 4  # rounds in a row that find nothing better
_GROWTH = (1.0, 1.0, 0.5)  # new centres per centre, round by round
_SPLIT_STEP = 0.05
_MOVES_WHEN_GROWN, _MOVES_WHEN_MERGED = 2, 1
_TOLERANCE = 2e-5


def solve(summary: Summary, n_clusters: int, *, seed: int, outlier_fraction: float = 0.0) -> Floats:
    """`n_clusters` centres for the summarised points, or fewer if there are fewer distinct points."""
    points, weights = distinct(summary)
    return local_search(points, weights, n_clusters, np.random.default_rng([seed, n_clusters]), outlier_fraction)


def local_search(
    points: Floats, weights: Floats, n_clusters: int, rng: np.random.Generator, outlier_fraction: float = 0.0
) -> Floats:
    """Centres that cost no more than k-means++'s, and fewer than `n_clusters` only if every point is one.

    Each round adds centres where the cost is, lets them settle, merges back down to k, and is kept if it is cheaper.
    """
    seeds = kmeans_plus_plus(points, weights, n_clusters, rng, outlier_fraction)
    best = iterate(points, weights, seeds, _MOVES_WHEN_MERGED, outlier_fraction)
    rounds = int(np.clip(_SEARCH_WORK / (points.size * n_clusters), _MIN_ROUNDS, _MAX_ROUNDS))
    failures = 0
    for number in range(rounds if n_clusters > 1 else 0):
        extra = math.ceil(_GROWTH[number % len(_GROWTH)] * n_clusters)
        grown = iterate(points, weights, _grow(points, best, extra, rng), _MOVES_WHEN_GROWN, outlier_fraction)
        outlier_cost = float(grown.squared_distances[grown.weights > 0].max()) if outlier_fraction else math.inf
        centers = merge_centers(grown.means, grown.masses, n_clusters, outlier_cost)
        merged = iterate(points, weights, centers, _MOVES_WHEN_MERGED, outlier_fraction)
        if merged.cost - merged.gain < (1 - _TOLERANCE) * (best.cost - best.gain):
            best, failures = merged, 0
        elif (failures := failures + 1) == _PATIENCE:
            break
    best = iterate(points, weights, best.means, MAX_ITERATIONS, outlier_fraction, _TOLERANCE)
    return refill(points, weights, best, n_clusters, rng, outlier_fraction).centers


def _grow(points: Floats, current: Assignment, extra: int, rng: np.random.Generator) -> Floats:
    """The means and `extra` more centres, each aimed at a point drawn by D².

    Most take a short step from the mean towards their point, which cuts that cluster in two; in many dimensions a
    centre on a noisy point would attract no other. The rest sit on their point, which finds small, distant groups.
    """
    rows = draw(current.weights * current.squared_distances, extra, rng)
    means = current.means
    added = points[rows]
    splits = np.arange(len(rows)) % 3 != 2
    parents = means[current.labels[rows[splits]]]
    added[splits] = parents + _SPLIT_STEP * (added[splits] - parents)
    return np.concatenate([means, added])
