"""From clusters to appliances, by what happens around them in time.

A dishwasher, a washing machine and an oven may have elements of one size, and one machine may have several.
"""

import numpy as np

from wattshed.appliances.discovery.bursts import Bursts, log_size
from wattshed.appliances.discovery.clusters import united
from wattshed.appliances.series import rows
from wattshed.core.arrays import Bools, Floats, Ints

_FEWEST_BURSTS, _LEAST_PART_SHARE = 3, 0.04
_CYCLING_PULSES, _STEADY_S, _STEADY_RATIO = 3, 300.0, 2.0
_BRIEF_S, _PROGRAMMED_RATIO = 240.0, 1.4
_OVERLONG_S, _OVERLONG_RATIO = 900.0, 4.0
_WASHER_HEATER_W = (1000.0, 3000.0)
# A drum must stand out from the home's calmer times, or else every restless home would have one.
_LEAST_AGITATION, _AGITATION_RATIO, _CALM_PERCENTILE = 0.4, 2.0, 35

_NEAR_S = 1200.0
# Appliances are used while people are home and awake, so that they meet this much more often than chance would have it.
_CROWDING = 2.0
# The least attendance of one stage at another, and of that at the first.
_FOLLOWS, _FOLLOWS_BACK = 0.6, 0.4
# A top-up by the same element need not come with every run.
_SAME_SIZE, _LONGEST_TOP_UP = 0.08, 2.0


def split_by_behaviour(bursts: Bursts, members: Ints) -> list[Ints]:
    """Set apart the bursts that cycle where others are steady, that run far too long, or that come with a drum."""
    parts = []
    for differs in _cycling, _overlong, _agitated:
        apart = differs(rows(bursts, members))
        parts.append(members[apart])
        members = members[~apart]
    return [part for part in [*parts, members] if len(part) >= _FEWEST_BURSTS]


def join_stages(bursts: Bursts, groups: list[Ints], recorded_s: float) -> list[Ints]:
    """Join groups that are seldom seen apart, and a group that keeps to the company of another of its size."""
    while len(groups) > 1:
        own = [rows(bursts, members) for members in groups]
        follows = np.column_stack([_attendance(own, host, recorded_s) for host in own])
        np.fill_diagonal(follows, 0)
        size = log_size(np.array([np.median(group.power_w) for group in own]))
        on_s = np.array([np.median(group.on_s) for group in own])
        top_up = (np.abs(size[:, None] - size) < _SAME_SIZE) & (on_s[:, None] < _LONGEST_TOP_UP * on_s)
        together = (follows > _FOLLOWS) & ((follows.T > _FOLLOWS_BACK) | top_up)
        if not together.any():
            break
        groups = united(groups, np.where(together, follows + follows.T, -np.inf).argmax())
    return groups


def _overlong(bursts: Bursts) -> Bools:
    """An immersion heater has the power of a kettle, and one of its runs the energy of thirty boils.

    Only a load that is brief, or runs to a programme, has a length that can be passed. A thermostat's has not.
    """
    low_s, usual_s, high_s = map(float, np.percentile(bursts.pulse_s, [25, 50, 75]))
    has_length = usual_s < _BRIEF_S or high_s < _PROGRAMMED_RATIO * low_s
    return np.asarray((bursts.pulse_s > max(_OVERLONG_S, _OVERLONG_RATIO * usual_s)) & has_length)


def _cycling(bursts: Bursts) -> Bools:
    cycling = bursts.pulses >= _CYCLING_PULSES
    if not _divides(bursts, cycling):
        return np.zeros_like(cycling)
    steady_s = float(np.median(bursts.pulse_s[~cycling]))
    return cycling & (steady_s > max(_STEADY_S, _STEADY_RATIO * float(np.median(bursts.pulse_s[cycling]))))


def _agitated(bursts: Bursts) -> Bools:
    calm = float(np.percentile(bursts.agitation, _CALM_PERCENTILE))
    agitated = bursts.agitation > max(_LEAST_AGITATION, _AGITATION_RATIO * calm)
    heats = _WASHER_HEATER_W[0] < np.median(bursts.power_w) < _WASHER_HEATER_W[1] and np.median(bursts.on_s) > _STEADY_S
    return np.asarray(agitated & (heats and _divides(bursts, agitated)))


def _divides(bursts: Bursts, part: Bools) -> bool:
    share = np.average(part, weights=bursts.energy_ws)
    return bool(min(part.sum(), (~part).sum()) >= _FEWEST_BURSTS and min(share, 1 - share) > _LEAST_PART_SHARE)


def _attendance(guests: list[Bursts], host: Bursts, recorded_s: float) -> Floats:
    """How much of each guest's energy falls near the host's bursts: 0 for what chance would give, and 1 for all."""
    until_s = np.maximum.accumulate(host.end_s)
    pauses_s = np.append(host.start_s[1:] - until_s[:-1], np.inf)
    chance = _CROWDING * (pauses_s.clip(0, 2 * _NEAR_S).sum() + (host.end_s - host.start_s).sum()) / recorded_s
    shares = np.zeros(len(guests))
    if chance >= 1:
        return shares
    for at, guest in enumerate(guests):
        latest = np.searchsorted(host.start_s, guest.end_s + _NEAR_S) - 1
        shares[at] = np.average((latest >= 0) & (until_s[latest] > guest.start_s - _NEAR_S), weights=guest.energy_ws)
    return np.asarray((shares - chance) / (1 - chance))
