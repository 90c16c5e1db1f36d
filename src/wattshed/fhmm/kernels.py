"""One event of the beam search, compiled: `expand` is the thesis's Algorithm 3, and `select` ends Algorithm 4's loop.

Scores are logarithms. The kernels allocate nothing: where a buffer is too small they say so, and the caller grows it.
"""

import math
from typing import NamedTuple

import numpy as np

from wattshed.core.arrays import Bools, Floats, Ints
from wattshed.core.jit import kernel

GAUSSIAN, LAPLACE, EXTERNAL = 0, 1, 2
FULL = -1
DWELL_BINS_PER_OCTAVE = 2
# Stands in for log 0 where a score is subtracted again, which infinity would not survive.
IMPOSSIBLE = -1e9

# Without reference counts, passing these tuples of arrays between kernels is free.
_lean = kernel(_nrt=False, no_cfunc_wrapper=True)
# For kernels that Python never calls: unpacking the tuples would be most of their compile time.
_inner = kernel(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True, cache=False)


class Chains(NamedTuple):
    """The model, padded to its largest chain. A "moment" row is each channel's mean, then each channel's variance."""

    state_moments: Floats  # (chains, states, 2 channels)
    move_moments: Floats  # (chains, states, states, 2 channels): what a move adds to the moments of its origin
    move_log: Floats  # (chains, states, states): where a chain goes, given that it leaves
    stay_log: Floats  # (chains, states, dwell bins)
    leave_log: Floats
    keys: Ints  # (chains, states): random bits, whose XOR names a joint state however many chains there are


class Density(NamedTuple):
    """The energy estimator J. Arrays have one value per channel."""

    family: int
    fixed_variance: bool
    noise_variance: Floats
    weight: Floats
    peak_log: Floats  # at the noise variance alone
    residual_peak_log: Floats
    residual_scale: Floats
    residual_signed: Bools


class Evidence(NamedTuple):
    observed: Floats  # (events, channels)
    times: Floats
    scores: Floats  # (events or 0, chains, states, states): the classifier C


class Limits(NamedTuple):
    width: int
    frontier: int
    changes: int
    margin: float


class Trail(NamedTuple):
    """Every surviving path of every unsettled event, a row each. Event n has rows `first[n]` to `first[n + 1]`."""

    states: Ints
    parent: Ints
    first: Ints
    best: Ints
    score: Floats  # of the latest event's paths
    entered: Floats  # (2, paths, chains): when each chain took its state, for even and odd events


class Candidates(NamedTuple):
    """Successors of the latest paths. Each is an earlier candidate plus one option, or a path that stays as it is."""

    path: Ints
    previous: Ints
    option: Ints
    key: Ints
    prior: Floats
    total: Floats
    moments: Floats
    ranked: Floats
    slots: Ints


class Options(NamedTuple):
    """The single moves open to each path, in chain order. Path p has `first[p]` to `first[p + 1]`."""

    first: Ints
    chain: Ints
    target: Ints
    gain: Floats
    earlier_end: Ints  # where the options of earlier chains end
    earlier_hope: Floats  # the most that moves of earlier chains could add


@kernel(_nrt=False, inline="always")
def _estimate(density: Density, observed: Floats, event: int, moments: Floats, row: int) -> float:
    channels = observed.shape[1]
    total = 0.0
    for c in range(channels):
        miss = observed[event, c] - moments[row, c]
        if math.isnan(miss):
            continue
        variance, score = density.noise_variance[c], density.peak_log[c]
        if not density.fixed_variance:
            variance += moments[row, channels + c]
            score -= 0.5 * math.log(variance / density.noise_variance[c])
        squared = miss * miss / variance
        score -= 0.5 * squared if density.family == GAUSSIAN else math.sqrt(2 * squared)
        if score < density.residual_peak_log[c] and (miss > 0 or density.residual_signed[c]):
            score = max(score, density.residual_peak_log[c] - 2 * math.log(1 + abs(miss) / density.residual_scale[c]))
        total += density.weight[c] * score
    return total


@_lean
def estimate_all(density: Density, observed: Floats, event: int, moments: Floats, scores: Floats) -> None:
    for row in range(len(scores)):
        scores[row] += _estimate(density, observed, event, moments, row)


@_inner
def _kth_largest(values: Floats, count: int, k: int) -> float:
    """Quickselect among the first `count` values, which it reorders. `k` counts from 1."""
    low, high = 0, count - 1
    while low < high:
        pivot, left, right = values[(low + high) // 2], low, high
        while left <= right:
            while values[left] > pivot:
                left += 1
            while values[right] < pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if k - 1 <= right:
            high = right
        elif k - 1 >= left:
            low = left
        else:
            break
    return float(values[k - 1])


@_inner
def _list_options(
    chains: Chains, evidence: Evidence, event: int, trail: Trail, latest: int, found: Candidates, options: Options
) -> None:
    """Make candidate p the path p with no change, and list what each single move would gain over that."""
    bins, classified = chains.stay_log.shape[2], len(evidence.scores) > 0
    listed = 0
    for path in range(trail.first[latest + 1] - trail.first[latest]):
        options.first[path] = listed
        prior, key, hope = trail.score[path], 0, 0.0
        for c in range(found.moments.shape[1]):
            found.moments[path, c] = 0.0
        for chain in range(len(chains.keys)):
            state, dwell = trail.states[trail.first[latest] + path, chain], 0
            if bins > 1:
                elapsed = evidence.times[event] - trail.entered[latest % 2, path, chain]
                dwell = min(int(DWELL_BINS_PER_OCTAVE * math.log2(1 + elapsed)), bins - 1)
            stay = chains.stay_log[chain, state, dwell]
            if classified:
                stay += evidence.scores[event, chain, state, state]
            stay = max(stay, IMPOSSIBLE)
            prior += stay
            key ^= chains.keys[chain, state]
            for c in range(found.moments.shape[1]):
                found.moments[path, c] += chains.state_moments[chain, state, c]
            earlier_end, best_gain = listed, 0.0
            for target in range(chains.keys.shape[1]):
                gain = chains.move_log[chain, state, target] + chains.leave_log[chain, state, dwell] - stay
                if classified:
                    gain += evidence.scores[event, chain, state, target]
                if gain > -math.inf:
                    options.chain[listed], options.target[listed], options.gain[listed] = chain, target, gain
                    options.earlier_end[listed], options.earlier_hope[listed] = earlier_end, hope
                    best_gain = max(best_gain, gain)
                    listed += 1
            hope += best_gain
        options.first[path + 1] = listed
        found.path[path], found.previous[path], found.prior[path], found.key[path] = path, -1, prior, key


@_lean
def expand(
    chains: Chains,
    density: Density,
    evidence: Evidence,
    event: int,
    limits: Limits,
    trail: Trail,
    latest: int,
    found: Candidates,
    options: Options,
) -> int:
    """Score the successors of the paths of trail event `latest`, and return how many there are, or FULL.

    Stage m holds those with m changes. It extends the best of stage m - 1 by a move of an earlier chain, so that no
    set of changes is met twice, and skips any that could not come within the margin even if J fitted perfectly.
    """
    _list_options(chains, evidence, event, trail, latest, found, options)
    margin = math.inf if density.family == EXTERNAL else limits.margin
    ceiling = 0.0
    for c in range(len(density.weight)):
        if not math.isnan(evidence.observed[event, c]):
            ceiling += density.weight[c] * max(density.peak_log[c], density.residual_peak_log[c])
    count = trail.first[latest + 1] - trail.first[latest]
    start, best = 0, -math.inf
    for stage in range(limits.changes + 1):
        end = count
        for row in range(start, end):
            total = found.prior[row]
            if density.family != EXTERNAL:
                total += _estimate(density, evidence.observed, event, found.moments, row)
            found.total[row] = found.ranked[row - start] = total
            best = max(best, total)
        if stage == limits.changes or start == end:
            break
        cut = _kth_largest(found.ranked, end - start, limits.frontier) if end - start > limits.frontier else -math.inf
        ties = limits.frontier
        for row in range(start, end):
            ties -= found.total[row] == cut
            if found.total[row] < cut or (found.total[row] == cut and ties < 0):
                continue
            path = found.path[row]
            last = options.earlier_end[found.option[row]] if stage else options.first[path + 1]
            for option in range(options.first[path], last):
                prior = found.prior[row] + options.gain[option]
                if prior + options.earlier_hope[option] + ceiling < best - margin:
                    continue
                if count == len(found.path):
                    return FULL
                chain, target = options.chain[option], options.target[option]
                state = trail.states[trail.first[latest] + path, chain]
                found.path[count], found.previous[count], found.option[count] = path, row, option
                found.prior[count] = prior
                found.key[count] = found.key[row] ^ chains.keys[chain, state] ^ chains.keys[chain, target]
                for c in range(found.moments.shape[1]):
                    found.moments[count, c] = found.moments[row, c] + chains.move_moments[chain, state, target, c]
                count += 1
        start = end
    return int(count)


@_inner
def _spell_out(found: Candidates, options: Options, candidate: int, states: Ints, row: int) -> None:
    """Apply a candidate's moves to a row of `states` that holds its path's."""
    while found.previous[candidate] >= 0:
        states[row, options.chain[found.option[candidate]]] = options.target[found.option[candidate]]
        candidate = found.previous[candidate]


@_lean
def spell_out_all(found: Candidates, options: Options, states: Ints) -> None:
    for candidate in range(len(states)):
        _spell_out(found, options, candidate, states, candidate)


@_lean
def select(
    found: Candidates, options: Options, count: int, time: float, limits: Limits, trail: Trail, latest: int
) -> None:
    """Merge candidates that reach the same state, and add the best of them to the trail as its next event."""
    best = -math.inf
    for row in range(count):
        best = max(best, found.total[row])
    floor, near, size = max(best - limits.margin, best + IMPOSSIBLE / 2), 0, 1
    for row in range(count):
        near += found.total[row] >= floor
    while size < 2 * near:
        size *= 2
    for slot in range(size):
        found.slots[slot] = -1
    for row in range(count):
        if found.total[row] >= floor:
            slot = found.key[row] & (size - 1)
            while found.slots[slot] >= 0 and found.key[found.slots[slot]] != found.key[row]:
                slot = (slot + 1) & (size - 1)
            if found.slots[slot] < 0 or found.total[row] > found.total[found.slots[slot]]:
                found.slots[slot] = row
    merged: int = np.int64(0)  # type: ignore[assignment]  # a literal would compile `_kth_largest` a second time
    for slot in range(size):
        if found.slots[slot] >= 0:
            found.ranked[merged], found.slots[merged] = found.total[found.slots[slot]], found.slots[slot]
            merged += 1
    ties = limits.width
    if merged > limits.width:
        floor = _kth_largest(found.ranked, merged, limits.width)
        for slot in range(merged):
            ties -= found.ranked[slot] > floor
    kept, first = 0, trail.first[latest + 1]
    for slot in range(merged):
        row = found.slots[slot]
        ties -= found.total[row] == floor
        if found.total[row] < floor or (found.total[row] == floor and ties < 0):
            continue
        path, new = found.path[row], first + kept
        old = trail.parent[new] = trail.first[latest] + path
        for chain in range(trail.states.shape[1]):
            trail.states[new, chain] = trail.states[old, chain]
        _spell_out(found, options, row, trail.states, new)
        for chain in range(trail.entered.shape[2]):
            stayed = trail.states[new, chain] == trail.states[old, chain]
            trail.entered[1 - latest % 2, kept, chain] = trail.entered[latest % 2, path, chain] if stayed else time
        trail.score[kept] = found.total[row] - best
        if found.total[row] == best:
            trail.best[latest + 1] = new
        kept += 1
    trail.first[latest + 2] = first + kept


@_lean
def advance(
    chains: Chains,
    density: Density,
    evidence: Evidence,
    first: int,
    stop: int,
    limits: Limits,
    trail: Trail,
    latest: int,
    found: Candidates,
    options: Options,
) -> int:
    """Run events from `first` until `stop` or until a buffer is full, and return the first event not run."""
    for event in range(first, stop):
        if trail.first[latest + 1] + limits.width > len(trail.parent):
            return event
        count = expand(chains, density, evidence, event, limits, trail, latest, found, options)
        if count == FULL:
            return event
        select(found, options, count, evidence.times[event], limits, trail, latest)
        latest += 1
    return stop


@_lean
def trace_back(parent: Ints, best: Ints, judges: Ints, rows: Ints) -> None:
    """For each event n, its row on the path that was best at event `judges[n]`."""
    row, at = 0, 0
    for event in range(len(judges) - 1, -1, -1):
        if event == len(judges) - 1 or judges[event] != judges[event + 1]:
            at = judges[event]
            row = best[at]
        while at > event:
            row, at = parent[row], at - 1
        rows[event] = row


def dwell_bin(elapsed: Floats, bins: int) -> Ints:
    """The column of a table of hazards that applies after `elapsed` in a state."""
    return np.asarray(np.minimum(DWELL_BINS_PER_OCTAVE * np.log2(1 + elapsed), bins - 1), np.int64)
