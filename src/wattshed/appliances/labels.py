"""Algorithmic ground truth: from a sub-meter to an appliance's states, and its state after each event of the mains."""

import numpy as np

from wattshed.appliances.series import Mains
from wattshed.core.arrays import Floats, Ints

UNKNOWN = -1
MOST_STATES = 5
_LONGEST_LAG_S = 30.0
_LONGEST_LAG_READINGS = 2
_EDGE_W = 30.0
_HISTOGRAM_BINS = 96
_CLOSEST_STATES_W = 20.0
# A further state must cut the error by this share of the appliance's energy.
_WORTHWHILE_SHARE = 0.02
_FEWEST_VISITS = 2


def lag_readings(mains: Mains, submeter_w: Floats) -> int:
    """By how many readings the sub-meter trails the mains: the shift at which most of its steps show there."""
    steps_w, mains_steps_w = np.diff(submeter_w), np.diff(mains.power_w)
    reach = max(_LONGEST_LAG_READINGS, round(_LONGEST_LAG_S / max(mains.step_s, 1)))
    edges = reach + np.flatnonzero(np.abs(steps_w[reach:-reach]) > _EDGE_W)
    lags = sorted(range(-reach, reach + 1), key=abs)
    shown = [
        np.clip(mains_steps_w[edges - lag] / steps_w[edges], -1, 1) @ np.abs(steps_w[edges]) ** 0.5 for lag in lags
    ]
    return lags[int(np.argmax(shown))]


def aligned(mains: Mains, submeter_w: Floats) -> Floats:
    """The sub-meter on the clock of the mains, with NaN for what is not a possible reading."""
    watts = np.where(np.isfinite(submeter_w), np.maximum(submeter_w, 0), np.nan)
    return watts[np.clip(np.arange(len(watts)) + lag_readings(mains, watts), 0, len(watts) - 1)]


def find_levels(watts: Floats, duration_s: Floats) -> Floats:
    """The few powers, in rising order, that leave the least absolute error: k-medians, by dynamic programming."""
    bins = (np.sqrt(watts / max(watts.max(), 1)) * (_HISTOGRAM_BINS - 1)).astype(int)
    time_s, energy = np.bincount(bins, duration_s), np.bincount(bins, duration_s * watts)
    time_s, power_w = time_s[time_s > 0], energy[time_s > 0] / time_s[time_s > 0]
    # between[i, j] is the error of the bins between two neighbouring levels, each going to the nearer.
    above, order = power_w - power_w[:, None], np.arange(len(power_w))
    between = np.maximum(np.minimum(above[:, None], -above[None]), 0) @ time_s
    between[above < _CLOSEST_STATES_W] = np.inf
    beyond = np.maximum(above, 0) @ time_s
    error, choices = np.maximum(-above, 0) @ time_s, order[:, None]
    levels, least = power_w[:1], np.inf
    for count in range(1, MOST_STATES + 1):
        best = np.argmin(error + beyond)
        penalised = error[best] + beyond[best] + count * _WORTHWHILE_SHARE * energy.sum()
        if penalised < least:
            levels, least = power_w[choices[best]], penalised
        previous = np.argmin(error[:, None] + between, axis=0)
        error, choices = error[previous] + between[previous, order], np.column_stack([choices[previous], order])
    while len(levels) > 1:
        states = nearest_state(levels, watts)
        visits = np.bincount(states[np.diff(states, prepend=UNKNOWN) != 0], minlength=len(levels))
        if visits.min() >= _FEWEST_VISITS:
            break
        levels = np.delete(levels, len(levels) - 1 - np.argmin(visits[::-1]))
    return levels


def nearest_state(levels_w: Floats, watts: Floats) -> Ints:
    return np.where(np.isnan(watts), UNKNOWN, np.searchsorted((levels_w[1:] + levels_w[:-1]) / 2, watts))
