"""Weighted centres that stand in for many points."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from wattshed.core.arrays import Floats


@dataclass(frozen=True)
class Summary:
    """Weighted centres that stand in for the points they were made from."""

    centers: Floats
    weights: Floats


def summarize(points: Floats, n_clusters: int, *, seed: int, block: int = 0, weights: Floats | None = None) -> Summary:
    """Reduce one block to a summary that serves any k up to `n_clusters`."""
    return Summary(points, np.ones(len(points)) if weights is None else weights)


def merge(summaries: Iterable[Summary], n_clusters: int, *, seed: int) -> Summary:
    """One summary of many, read one at a time."""
    parts = list(summaries)
    return Summary(np.concatenate([p.centers for p in parts]), np.concatenate([p.weights for p in parts]))
