"""Rousseeuw's silhouette, for many labellings of the same points at the price of one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wattshed.core.arrays import Floats, Ints
from wattshed.core.errors import InputError

_TILE_POINTS = 1024


@dataclass(frozen=True)
class Silhouette:
    """The mean silhouette, from -1 to 1. `standard_error` is 0 where every point was scored."""

    value: float
    standard_error: float


def silhouette(
    points: Floats, labels: Ints, *, weights: Floats | None = None, sample_size: int | None = None, seed: int = 0
) -> Silhouette:
    """The mean silhouette of one labelling; see `silhouettes`."""
    return silhouettes(points, [labels], weights=weights, sample_size=sample_size, seed=seed)[0]


def silhouettes(
    points: Floats,
    labellings: Sequence[Ints],
    *,
    weights: Floats | None = None,
    sample_size: int | None = None,
    seed: int = 0,
) -> list[Silhouette]:
    """The mean silhouette of each labelling, as scikit-learn defines it. One cluster alone scores 0.

    With more points than `sample_size`, that many are drawn and each is scored against all the points, so the
    estimate is unbiased and takes time in proportion to `sample_size * len(points)`. A point of weight w counts
    as w points.
    """
    if sample_size is not None and sample_size < 2:
        raise InputError(f"sample_size is {sample_size}; a standard error needs at least 2.")
    mass = np.ones(len(points)) if weights is None else weights.astype(np.float64)
    exact = sample_size is None or sample_size >= len(points)
    if exact:
        scored = np.arange(len(points))
    else:
        scored = np.random.default_rng(seed).choice(len(points), sample_size, p=mass / mass.sum())
    codes = [np.unique(labels, return_inverse=True)[1] for labels in labellings]
    origin = points.mean(0, dtype=np.float64)
    tiles = np.array_split(scored, -(-len(scored) // _TILE_POINTS))
    scores = np.hstack([_scores(points, origin, mass, codes, rows) for rows in tiles])
    if exact:
        return [Silhouette(float(np.average(row, weights=mass)), 0.0) for row in scores]
    return [Silhouette(float(row.mean()), float(row.std(ddof=1) / np.sqrt(len(row)))) for row in scores]


def _scores(points: Floats, origin: Floats, mass: Floats, codes: list[Ints], rows: Ints) -> Floats:
    """The silhouette of each of `rows`, a line per labelling."""
    sizes = [np.bincount(labels, mass) for labels in codes]
    starts = np.cumsum([0, *map(len, sizes)])
    totals = np.zeros((len(rows), starts[-1]))
    scored = points[rows] - origin
    for first in range(0, len(points), _TILE_POINTS):
        tile = slice(first, first + _TILE_POINTS)
        distances = _distances(scored, points[tile] - origin)
        itself = np.flatnonzero((rows >= tile.start) & (rows < tile.stop))
        distances[itself, rows[itself] - first] = 0
        members = np.zeros((distances.shape[1], starts[-1]))
        for labels, start in zip(codes, starts, strict=False):
            members[np.arange(len(members)), start + labels[tile]] = mass[tile]
        totals += distances @ members
    parts = np.split(totals, starts[1:-1], axis=1)
    return np.array(
        [_compare(part, size, labels[rows]) for part, size, labels in zip(parts, sizes, codes, strict=True)]
    )


def _distances(left: Floats, right: Floats) -> Floats:
    squared = (-2 * left) @ right.T
    squared += np.einsum("ij,ij->i", left, left)[:, None]
    squared += np.einsum("ij,ij->i", right, right)
    np.maximum(squared, 0, out=squared)
    np.sqrt(squared, out=squared)
    return squared


def _compare(totals: Floats, sizes: Floats, own: Ints) -> Floats:
    """(b - a) / max(a, b) from each point's total distance to each cluster; 0 for a point alone in its cluster."""
    rows = np.arange(len(own))
    with np.errstate(divide="ignore", invalid="ignore"):
        within = totals[rows, own] / (sizes[own] - 1)
        means = np.where(sizes > 0, totals / sizes, np.inf)
        means[rows, own] = np.inf
        between = means.min(1)
        return np.where(sizes[own] > 1, np.nan_to_num((between - within) / np.maximum(within, between)), 0.0)
