"""Which bursts come from one same element or motor, judged by size, length and reactive power."""

import numpy as np

from wattshed.appliances.discovery.bursts import SIZE_OFFSET_W, SMALL_LOAD_W, Bursts, log_size
from wattshed.appliances.discovery.mixture import CLUTTER, find_clusters
from wattshed.appliances.discovery.pulses import SMALLEST_PULSE_W
from wattshed.core.arrays import Floats, Ints

SIZE, LENGTH = 0, 1
# The usual spread of one appliance in log size, log length and reactive share. Its mains voltage varies by about 2%.
_UNITS = np.array([0.035, 0.6, 0.08])
_SHORT_S = 60.0
# How much longer than this a large load runs depends on the day's need, and not on which load it is.
_LONG_S = 1800.0
_CLUTTER_SPREAD = 0.38
# Bursts under the first energy are ignored, and those under the second are thinned out in proportion.
_LEAST_ENERGY_WS, _TELLING_ENERGY_WS = 4000.0, 30_000.0
_MOST_STUDIED = 6000

# Distances here are in standard deviations of the clusters themselves.
_MERGE_DISTANCE, _MERGE_SIZE_DISTANCE = 3.5, 2.5
_MERGE_VARIANCE, _MERGE_SIZE_VARIANCES = 0.2, (0.5, 4.0)
_ADOPTION_VARIANCE, _ADOPTION_REACH = np.array([1.0, 0.3, 0.5]), np.array([3.5, 3.0, 3.0])
_SMALL_LOAD_REACH = 0.7

# In half widths from a cluster's middle: a band beside it, a margin, the cluster, a margin and another band.
_SIZE_BANDS, _LENGTH_BANDS = (-5, -2, -1, 1, 2, 5), (-3, -1, 1, 3)
_CORE_PERCENTILES, _LEAST_HALF_WIDTHS, _ALIKE_IN_SIZE = (12, 88), (0.7, 0.3), 1.3
# A cluster must be this much denser than its surroundings. Lengths bunch up more easily by chance than sizes do.
_SIZE_CONTRAST, _LENGTH_CONTRAST = 1.3, 2.2
_EXPECTED_ANYWHERE = 0.3
_LEAST_EVIDENCE, _LEAST_MAJOR_EVIDENCE, _LEAST_PART_EVIDENCE = 8.0, 3.0, 1.0
_MAJOR_SHARE = 0.03

# How near, along each axis, a faint cluster or a heap must be to a cluster to be part of it.
_FRINGE, _HEAP_FRINGE = np.array([3.5, 1.2, 2.0]), np.array([3.0, 2.2, 2.0])
_MOST_HEAPS, _HEAP_WIDTH, _HEAP_LEAST_WEIGHT = 3, 6.0, 0.2


def cluster_bursts(bursts: Bursts, seed: int) -> list[Ints]:
    """The members of each cluster, in time order. Bursts that resemble no others are in none.

    A burst's weight is the root of its energy: between counting it once and counting its kWh.
    """
    length = -np.log(1 / (bursts.on_s + _SHORT_S) + (bursts.power_w > SMALL_LOAD_W) / _LONG_S)
    points = np.column_stack([log_size(bursts.power_w), length, bursts.reactive_share]) / _UNITS
    weights, counted = np.sqrt(bursts.energy_ws), bursts.energy_ws > _LEAST_ENERGY_WS
    chance = counted * np.minimum(bursts.energy_ws / _TELLING_ENERGY_WS, 1)
    if chance.sum() > _MOST_STUDIED:
        chance *= _MOST_STUDIED * weights / (chance @ weights)
    studied = np.random.default_rng(seed).random(len(points)) < chance
    labels = np.where(counted, find_clusters(points, studied, weights, _clutter_spread, seed), CLUTTER)
    parts: list[Ints] = [np.flatnonzero(labels == label) for label in np.unique(labels[labels != CLUTTER])]
    parts = [p for p in parts if not _is_small(points[p]) or evidence(points, weights, p) > _LEAST_PART_EVIDENCE]
    clusters = _with_strays(points, _distinct(points, weights, _merged(points, parts)))
    return _with_heaps(points, weights, clusters)


def evidence(points: Floats, weights: Floats, members: Ints, *, both_sides: bool = False) -> float:
    """The log likelihood ratio for bursts being denser in a cluster than beside it.

    With `both_sides` it must outdo the fuller side, which the top end of the clutter does not. Small loads are so many
    that a fridge may stand out only by the length of its runs.
    """
    low, high = np.percentile(points[members, :2], _CORE_PERCENTILES, axis=0)
    middle, half_width = (low + high) / 2, np.maximum((high - low) / 2, _LEAST_HALF_WIDTHS)
    size, length = ((points[:, :2] - middle) / half_width).T
    by_size = by_length = 0.0
    if _power_w(middle[SIZE] - 3 * half_width[SIZE]) > SMALLEST_PULSE_W:
        alike = np.abs(length) < 1 + _LEAST_HALF_WIDTHS[LENGTH] / half_width[LENGTH]
        mass = weights[alike] / weights[members].mean()
        smaller, _, inside, _, larger = np.histogram(size[alike], _SIZE_BANDS, weights=mass)[0] / np.diff(_SIZE_BANDS)
        beside = max(smaller, larger) if both_sides else (smaller + larger) / 2
        by_size = _surprise(2 * inside, 2 * _SIZE_CONTRAST * beside)
    if _is_small(points[members]):
        shorter, inside, longer = np.histogram(length[np.abs(size) < _ALIKE_IN_SIZE], _LENGTH_BANDS)[0]
        by_length = _surprise(inside, _LENGTH_CONTRAST * max(shorter, longer))
    return max(by_size, by_length)


def _surprise(count: float, expected: float) -> float:
    expected += _EXPECTED_ANYWHERE
    return float(count * np.log(count / expected) - count + expected) if count > expected else 0.0


def _stands_out(
    points: Floats, weights: Floats, members: Ints, total_energy: float, *, both_sides: bool = False
) -> bool:
    """Less is asked of a cluster that holds much of the energy, as more is lost by passing it over."""
    major = (weights[members] ** 2).sum() > _MAJOR_SHARE * total_energy and not _is_small(points[members])
    least = _LEAST_MAJOR_EVIDENCE if major else _LEAST_EVIDENCE
    return evidence(points, weights, members, both_sides=both_sides) > least


def _distinct(points: Floats, weights: Floats, clusters: list[Ints]) -> list[Ints]:
    """Those that stand out, each with the faint ones at its edge. None counts as clutter beside the next."""
    unclaimed, total_energy = weights.copy(), float(weights @ weights)
    distinct: list[Ints] = []
    for members in sorted(clusters, key=lambda members: -evidence(points, weights, members)):
        host = _host(points, members, distinct, _FRINGE)
        if host is not None and evidence(points, weights, members) < _LEAST_MAJOR_EVIDENCE:
            distinct[host] = np.union1d(distinct[host], members)
        elif _stands_out(points, unclaimed, members, total_energy):
            distinct.append(members)
        else:
            continue
        unclaimed[members] = 0
    return distinct


def _with_heaps(points: Floats, weights: Floats, clusters: list[Ints]) -> list[Ints]:
    """Add large loads that ran too seldom, or were measured too roughly, for the mixture to tell them from clutter.

    Each is the band of sizes that holds most of the energy not yet claimed.
    """
    unclaimed, clusters = weights * (_power_w(points[:, SIZE]) > SMALL_LOAD_W), clusters.copy()
    for members in clusters:
        unclaimed[members] = 0
    for _ in range(_MOST_HEAPS):
        order = np.flatnonzero(unclaimed)[np.argsort(points[unclaimed > 0, SIZE], kind="stable")]
        if not len(order):
            break
        size, energy = points[order, SIZE], np.append(0, np.cumsum(unclaimed[order] ** 2))
        stop = np.searchsorted(size, size + _HEAP_WIDTH)
        first = np.argmax(energy[stop] - energy[:-1])
        members = np.sort(order[first : stop[first]])
        members = members[weights[members] > _HEAP_LEAST_WEIGHT * weights[members].max()]
        if not _stands_out(points, unclaimed, members, float(weights @ weights), both_sides=True):
            break
        if (host := _host(points, members, clusters, _HEAP_FRINGE)) is not None:
            members = np.union1d(members, clusters.pop(host))
        clusters.append(members)
        unclaimed[members] = 0
    return clusters


def _host(points: Floats, members: Ints, clusters: list[Ints], reach: Floats) -> int | None:
    """The first of the clusters whose middle is within reach of the members' own."""
    middle = np.median(points[members], 0)
    near = [bool((np.abs(np.median(points[own], 0) - middle) < reach).all()) for own in clusters]
    return near.index(True) if any(near) else None


def _merged(points: Floats, clusters: list[Ints]) -> list[Ints]:
    """A mixture spends several Gaussians on a cluster that is not one. Join the closest, while any overlap."""
    while len(clusters) > 1:
        mean = np.array([points[members].mean(0) for members in clusters])
        variance = np.array([points[members].var(0) for members in clusters]) + _MERGE_VARIANCE
        variance[:, SIZE] = variance[:, SIZE].clip(*_MERGE_SIZE_VARIANCES)
        squares = 2 * (mean[:, None] - mean) ** 2 / (variance[:, None] + variance)
        distance = np.where(squares[..., SIZE] < _MERGE_SIZE_DISTANCE**2, np.sqrt(squares.sum(2)), np.inf)
        np.fill_diagonal(distance, np.inf)
        if distance.min() > _MERGE_DISTANCE:
            break
        clusters = united(clusters, distance.argmin())
    return clusters


def united(groups: list[Ints], pair: int | np.intp) -> list[Ints]:
    """With two of them made one. `pair` is a flat index into a (groups, groups) table."""
    one, other = divmod(pair, len(groups))
    return [np.union1d(groups[one], groups[other]), *(g for at, g in enumerate(groups) if at not in (one, other))]


def _with_strays(points: Floats, clusters: list[Ints]) -> list[Ints]:
    """Add the bursts just outside each cluster, whose edges another load has disturbed."""
    if not clusters:
        return []
    distances = []
    for members in clusters:
        own = points[members]
        reach = _ADOPTION_REACH * np.sqrt(own.var(0) + _ADOPTION_VARIANCE)
        reach *= _SMALL_LOAD_REACH if _is_small(own) else 1
        distances.append(np.linalg.norm((points - np.median(own, 0)) / reach, axis=1))
    labels = np.where(np.min(distances, 0) < 1, np.argmin(distances, 0), CLUTTER)
    for label, members in enumerate(clusters):
        labels[members] = label
    return [np.flatnonzero(labels == label) for label in range(len(clusters))]


def _power_w(size: Floats) -> Floats:
    return np.asarray(np.exp(size * _UNITS[SIZE]) - SIZE_OFFSET_W)


def _is_small(points: Floats) -> bool:
    return bool(np.median(_power_w(points[:, SIZE])) < SMALL_LOAD_W)


def _clutter_spread(size: Floats) -> Floats:
    """A share of the power, on the axis of sizes."""
    power_w = _power_w(size)
    return np.asarray(_CLUTTER_SPREAD * power_w / (power_w + SIZE_OFFSET_W) / _UNITS[SIZE])
