"""Means that forget: each value weighs less by a constant factor for every later one of its kind."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wattshed.core.arrays import Floats, Ints
from wattshed.core.jit import kernel


class FadingMeans(NamedTuple):
    """Arrays are (memories, values), and NaN until a kind has had a value."""

    before: Floats
    """The mean of the earlier values of the same kind."""
    after: Floats
    """The mean once this value is in."""


def fading_means(values: Floats, memories: Sequence[float] | Floats, kind: Ints | None = None) -> FadingMeans:
    """Weights fall by a factor of e over `memory` values of a kind. NaN takes its turn and adds nothing."""
    kind = np.zeros(len(values), np.int64) if kind is None else kind[: len(values)].astype(np.int64)
    decays = np.exp(-1 / np.asarray(memories, np.float64))
    means = FadingMeans(*np.empty((2, len(decays), len(values))))
    shape = kind.max() + 1, len(decays)
    _fade(np.array(values, np.float64), kind, decays, np.full(shape, np.nan), np.zeros(shape), *means)
    return means


@kernel()
def _fade(
    values: Floats, kind: Ints, decays: Floats, means: Floats, weights: Floats, before: Floats, after: Floats
) -> None:
    for index in range(len(values)):
        value, own = values[index], kind[index]
        for memory in range(len(decays)):
            mean, weight = means[own, memory], weights[own, memory] * decays[memory]
            before[memory, index] = mean
            if value == value:
                weight += 1
                mean = mean + (value - mean) / weight if mean == mean else value
            after[memory, index] = means[own, memory] = mean
            weights[own, memory] = weight
