"""The default way to shrink a block: cut it into cells, and keep a few points of each, moved to the cell's mean.

Cell means alone blur every boundary that crosses a cell, and a plain sample misses small groups. Together they hold
each cell's exact weight and mean, and enough of its spread to place a boundary.
"""

from functools import cache

import numpy as np

from wattshed.core.arrays import Floats, Ints, read_only
from wattshed.core.jit import kernel
from wattshed.kmeans.assignment import nearest, sum_by, sum_residuals, weights_or_ones
from wattshed.kmeans.refinement import iterate
from wattshed.kmeans.seeding import add_centers, draw, draw_sequentially, kmeans_plus_plus

_PILOT_POINTS_PER_CLUSTER = 32
_PILOT_MOVES = 2
# A float64's bits above the lowest of its exponent: a number that rises by one as the value grows fourfold.
_RING_SHIFT = 53


def sample_cells(
    points: Floats, weights: Floats, n_clusters: int, size: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """About `size` weighted points that stand in for these, whose weights must be positive."""
    centers, labels, distances = cover(points, weights, n_clusters, rng)
    cells, parents = _cut_into_rings(labels, distances, weights, len(centers))
    counts, masses, costs = np.bincount(cells), sum_by(cells, weights), sum_by(cells, weights * distances)
    shares = masses / masses.sum()
    if costs.any():
        shares = (shares + costs / costs.sum()) / 2
    quotas = np.clip(np.ceil(size * shares).astype(np.intp), 1, counts)
    whole = quotas == counts
    picked = _pick(cells, weights, masses, np.where(whole, 0, quotas), rng.random(quotas.sum()))
    rows = np.flatnonzero(picked > 0)
    sample, picked_cells, sample_weights = points[rows], cells[rows], read_only(picked[rows])
    anchors = centers[parents]
    shifts = sum_residuals(points, weights, cells, anchors) - sum_residuals(
        sample, sample_weights, picked_cells, anchors
    )
    shifts[whole] = 0
    sample += (shifts / masses[:, None]).astype(points.dtype)[picked_cells]
    return sample, sample_weights


@cache
def compile_kernels(dtype: np.dtype) -> None:
    """A stream needs these only once it has grown, and should not stall then."""
    points = np.arange(8, dtype=dtype)[:, None]
    sample_cells(points, weights_or_ones(None, len(points)), 1, 1, np.random.default_rng(0))


def cover(points: Floats, weights: Floats, n_clusters: int, rng: np.random.Generator) -> tuple[Floats, Ints, Floats]:
    """Centres whose expected cost is within 48 times the best k's, with each point's label and squared distance.

    Pilot centres come from a sample, which may miss anything. So every point is measured against them, and D²
    sampling tests them: if 3k of 4k proposals are accepted, 2k more centres are unlikely to cut the cost by much.
    Otherwise those are added. docs/methods/clustering.md has the proof.
    """
    pilot = points[draw(weights, _PILOT_POINTS_PER_CLUSTER * n_clusters, rng)]
    ones = weights_or_ones(None, len(pilot))
    centers = iterate(pilot, ones, kmeans_plus_plus(pilot, ones, n_clusters, rng), _PILOT_MOVES).means
    labels, distances = nearest(points, centers)
    if len(draw_sequentially(points, weights, distances, 4 * n_clusters, rng)) < 3 * n_clusters:
        centers = add_centers(points, weights, centers, 2 * n_clusters, rng)
        labels, distances = nearest(points, centers)
    return centers, labels, distances


def _cut_into_rings(labels: Ints, distances: Floats, weights: Floats, n_centers: int) -> tuple[Ints, Ints]:
    """Each point's cell, and each cell's centre.

    A cell is a ring round one centre in which distances differ at most twofold, so far points never blur near ones.
    The rings up to the median distance count as one.
    """
    rings = (distances.astype(np.float64).view(np.int64) >> _RING_SHIFT).astype(np.int32)
    within = sum_by(rings, weights).cumsum()
    keys = np.maximum(rings - int(within.searchsorted(within[-1] / 2)), 0) * n_centers + labels
    used = sum_by(keys, weights) > 0
    return (used.cumsum(dtype=np.int32) - 1).take(keys), np.flatnonzero(used) % n_centers


@kernel()
def _pick(cells: Ints, weights: Floats, masses: Floats, quotas: Ints, offsets: Floats) -> Floats:
    """Each point's weight in the sample, mostly zero. A cell with no quota is kept whole.

    A cell's mass is cut into `quota` equal stretches, and each goes to the point at a random offset along it.
    """
    picked = np.zeros(len(cells))
    passed = np.zeros(len(masses))
    targets = np.empty(len(masses))
    taken = np.zeros(len(masses), np.intp)
    drawn = 0
    for cell in range(len(masses)):
        if quotas[cell]:
            targets[cell] = masses[cell] * (offsets[drawn] / quotas[cell])
            drawn += 1
    for row in range(len(cells)):
        cell = cells[row]
        passed[cell] += weights[row]
        if not quotas[cell]:
            picked[row] = weights[row]
        while taken[cell] < quotas[cell] and passed[cell] >= targets[cell]:
            picked[row] += masses[cell] / quotas[cell]
            taken[cell] += 1
            if taken[cell] < quotas[cell]:
                targets[cell] = masses[cell] * ((taken[cell] + offsets[drawn]) / quotas[cell])
                drawn += 1
    return picked
