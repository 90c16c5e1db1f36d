"""The shape of a meter's typical weekday and weekend day: hourly load as a multiple of its own mean magnitude.

Dividing by the mean magnitude, not the mean, keeps the shape of a solar home whose net load sums to nothing. It also
bounds every shape, so that no reading, however large, moves a meter arbitrarily far from the others.
"""

import numpy as np

from wattshed.core.arrays import Bools, Floats, Ints

HOURS = 24
DAY_TYPES = ("weekday", "weekend")
PLACES = len(DAY_TYPES) * HOURS
WEEK_SHARE = np.repeat(np.array([5 / 7, 2 / 7], np.float32) / HOURS, HOURS)
"""How much of a week each place stands for. Places are the weekday's hours, then the weekend's."""

_SCALE = np.sqrt(WEEK_SHARE)
_SUNNY = (np.arange(PLACES) % HOURS >= 5) & (np.arange(PLACES) % HOURS < 21)
# Sunshine lasts: exports that fill fewer places than this, or fall at night, are something else.
_FEWEST_EXPORT_PLACES = 3
_LEAST_SUNNY_SHARE = 0.95


def typical_kw(sums_kw: Floats, counts: Ints) -> Floats:
    """Each place's mean. One never read takes that hour of the other day type, and failing that the meter's mean."""
    with np.errstate(invalid="ignore"):
        means: Floats = np.divide(sums_kw, counts, dtype=np.float32)
    if not counts.all():
        overall = sums_kw.sum(1, keepdims=True) / np.maximum(counts.sum(1, keepdims=True), 1).astype(np.float32)
        means = np.where(counts > 0, means, np.roll(means, HOURS, axis=1))
        means = np.where(np.isnan(means), overall, means)
    return means


def magnitude(typical: Floats) -> Floats:
    """The mean absolute value over a week."""
    sizes: Floats = np.einsum("ij,j->i", np.abs(typical), WEEK_SHARE)
    return sizes


def to_points(typical: Floats) -> Floats:
    """Shapes, scaled so that the distance between two is their root-mean-square difference over a week."""
    sizes = magnitude(typical)[:, None]
    return (typical / np.where(sizes > 0, sizes, 1) * _SCALE).astype(np.float32, copy=False)


def to_shapes(points: Floats) -> Floats:
    return points / _SCALE


def exports_solar(points: Floats) -> Bools:
    """Which shapes or points go below zero as a solar roof does."""
    exported = np.maximum(-points, 0)
    by_day = exported[:, _SUNNY].sum(1) >= _LEAST_SUNNY_SHARE * exported.sum(1)
    solar: Bools = by_day & (exported.sum(1) > _FEWEST_EXPORT_PLACES * exported.max(1, initial=0))
    return solar
