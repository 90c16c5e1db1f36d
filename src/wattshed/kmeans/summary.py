"""Weighted centres that stand in for many points. Blocks reduce to summaries, and summaries merge."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from wattshed.core.arrays import Floats, read_only
from wattshed.core.errors import InputError
from wattshed.core.threads import ordered_map, thread_count
from wattshed.kmeans.assignment import require_finite, slices, sum_by, weights_or_ones
from wattshed.kmeans.cells import sample_cells

_SUMMARY_VALUES = 1 << 21
_MIN_ROWS_PER_CLUSTER, _MAX_ROWS_PER_CLUSTER = 64, 2048
_BLOCK_VALUES = 1 << 23
_MIN_BLOCK_POINTS_PER_CLUSTER = 512  # so that the pilot centres cost little beside the pass over the block
_SLACK = 2  # points are not reduced unless that at least halves them
_FAN_IN = 4
_SORTED_VALUES = 1 << 19
# Keeps the random numbers of a block apart from those of a merge with the same number.
_BLOCK_STREAM, _MERGE_STREAM = 1, 2


@dataclass(frozen=True)
class Summary:
    """Weighted centres with the total weight and the mean of the points that they stand in for."""

    centers: Floats
    weights: Floats


def summary_size(n_clusters: int, dimensions: int) -> int:
    """The rows that a summary aims at. It may hold up to twice as many."""
    rows = max(_SUMMARY_VALUES // dimensions, _MIN_ROWS_PER_CLUSTER * n_clusters)
    return min(rows, _MAX_ROWS_PER_CLUSTER * n_clusters)


def summarize(
    points: Floats,
    n_clusters: int,
    *,
    seed: int,
    block: int = 0,
    weights: Floats | None = None,
    block_size: int | None = None,
) -> Summary:
    """Reduce points to a summary that serves any k up to `n_clusters`. Few points are their own summary.

    `block` numbers this call among those whose summaries will merge. Threads share the points `block_size` at a time.
    """
    return _reduce(points, weights_or_ones(weights, len(points)), n_clusters, (seed, _BLOCK_STREAM, block), block_size)


def _reduce(
    points: Floats, weights: Floats, n_clusters: int, key: tuple[int, ...], block_size: int | None = None
) -> Summary:
    count, dimensions = points.shape
    size = summary_size(n_clusters, dimensions)
    if count <= _SLACK * size and block_size is None:
        require_finite(points)
        return Summary(points[weights > 0], weights[weights > 0])
    parts = slices(count, block_size or max(_BLOCK_VALUES // dimensions, _MIN_BLOCK_POINTS_PER_CLUSTER * n_clusters))
    total_weight = weights.sum()

    def reduce_part(part: slice) -> Summary:
        rows, mass = points[part], weights[part]
        if not mass.all():
            require_finite(rows)
            rows, mass = rows[mass > 0], read_only(mass[mass > 0])
        if not len(rows):
            return Summary(rows, mass)
        quota = size * float(mass.sum() / total_weight)
        return Summary(*sample_cells(rows, mass, n_clusters, quota, np.random.default_rng([*key, part.start])))

    # With fewer parts than cores, take them in turn and let the cores share each one.
    return concatenate(ordered_map(reduce_part, parts, 1 if len(parts) < thread_count() else None))


def concatenate(summaries: Iterable[Summary]) -> Summary:
    """All the centres of `summaries`, with no further reduction."""
    parts = list(summaries)
    if not parts:
        raise InputError("There are no points to cluster.")
    return Summary(np.concatenate([part.centers for part in parts]), np.concatenate([part.weights for part in parts]))


@dataclass
class _Level:
    summaries: list[Summary] = field(default_factory=list)
    rows: int = 0


@dataclass
class SummaryTree:
    """Merges summaries as they come, in memory that grows with the logarithm of their number.

    A level that fills is reduced to one summary on the level above. The tree depends on the summaries' sizes alone.
    """

    n_clusters: int
    seed: int
    _levels: list[_Level] = field(default_factory=list, init=False)
    _added: int = field(default=0, init=False)

    def add(self, summary: Summary) -> None:
        self._added += 1
        full = _FAN_IN * summary_size(self.n_clusters, summary.centers.shape[1])
        for height, level in enumerate(self._levels):
            level.summaries.append(summary)
            level.rows += len(summary.centers)
            if level.rows < full:
                return
            summary = self._merge(level.summaries, height)
            self._levels[height] = _Level()
        self._levels.append(_Level([summary], len(summary.centers)))

    def summary(self) -> Summary:
        """Of everything so far. Asking does not change what later calls give."""
        return self._merge([part for level in reversed(self._levels) for part in level.summaries], len(self._levels))

    def _merge(self, summaries: list[Summary], height: int) -> Summary:
        whole = summaries[0] if len(summaries) == 1 else concatenate(summaries)
        if len(whole.centers) <= _SLACK * summary_size(self.n_clusters, whole.centers.shape[1]):
            return whole
        key = self.seed, _MERGE_STREAM, self._added, height
        return _reduce(whole.centers, read_only(whole.weights, np.float64), self.n_clusters, key)


def merge(summaries: Iterable[Summary], n_clusters: int, *, seed: int) -> Summary:
    """One summary of many, which are read one at a time."""
    tree = SummaryTree(n_clusters, seed)
    for summary in summaries:
        tree.add(summary)
    return tree.summary()


def distinct(summary: Summary) -> tuple[Floats, Floats]:
    """The centres and weights, ready for the kernels.

    A small summary is sorted and its repeats are merged. On few points one draw can decide the result, which
    should not depend on their order, nor on whether a point came twice or with twice the weight.
    """
    points, weights = read_only(summary.centers), read_only(summary.weights, np.float64)
    if not weights.any():
        raise InputError("There are no points to cluster, or all their weights are zero.")
    if points.size > _SORTED_VALUES:
        return points, weights
    order = points.view(f"V{points[0].nbytes}").ravel().argsort(kind="stable")
    order = order[weights[order] > 0]
    points = points[order]
    is_new = np.append(True, (points[1:] != points[:-1]).any(1))
    return points if is_new.all() else points[is_new], read_only(sum_by(is_new.cumsum() - 1, weights[order]))
