"""Follows one on-and-off load in each meter with the beam search."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from wattshed.appliances.flexible.clock import mean_known
from wattshed.appliances.flexible.edges import LONGEST_RUN_HOURS, Edges
from wattshed.core.arrays import Floats, Ints
from wattshed.fhmm.estimators import Laplace, Residual
from wattshed.fhmm.model import FactorialHMM

_OFF, _ON = 0, 1
# A load cannot be on while the meter reads well under its rating. This is the log score lost per rating of shortfall.
_LEAST_LEVEL, _SHORTFALL_COST, _BREAK_COST = 0.8, 40.0, 1000.0
# Switching times are rounded to a binary fraction of an interval, so that sums of them are exact.
_TICKS = 64


@dataclass(frozen=True)
class Runs:
    """A row per run of a load. Times are in intervals."""

    meter: Ints
    start: Floats
    end: Floats
    mismatch: Floats
    """How far its two steps are from the rating, on average and as a share of that."""

    def share_on(self, meters: int, length: int) -> Floats:
        """(meters, intervals): the share of each interval for which the load ran."""
        changes = np.zeros((meters, length + 2), np.float32)
        for at, sign in ((self.start, 1), (self.end, -1)):
            interval, late = np.divmod(at, 1)
            np.add.at(changes, (self.meter, interval.astype(int)), (sign * (1 - late)).astype(np.float32))
            np.add.at(changes, (self.meter, interval.astype(int) + 1), (sign * late).astype(np.float32))
        return changes.cumsum(1)[:, :length]


@cache
def _unit_load() -> FactorialHMM:
    """A load of rating 1, seen through the size of each step. Other appliances' steps are the residual."""
    return FactorialHMM(
        means=[[[0.0], [0.0]]],
        move_means=[[[[0.0], [1.0]], [[-1.0], [0.0]]]],
        transitions=[[[0.95, 0.05], [0.3, 0.7]]],
        noise_std=0.12,
        estimator=Laplace(Residual(scale=0.5, share=0.1, signed=True)),
    )


def decode_runs(edges: Edges, rating_kw: Floats, hours: float) -> Runs:
    """When each meter's load of `rating_kw` ran.

    Steps are scaled by the rating, so one model serves every meter and one search runs through them all. The break that
    ends a meter switches its load off, so nothing carries over to the next.
    """
    meter, at = edges.meter, np.rint(edges.at * _TICKS) / _TICKS
    step, low = edges.step_kw / rating_kw[meter], edges.low_kw / rating_kw[meter]
    on_score = np.where(np.isnan(step), -_BREAK_COST, -_SHORTFALL_COST * np.maximum(_LEAST_LEVEL - low, 0))
    # A break comes first, too.
    scores = np.zeros((1 + len(step), 1, 2, 2))
    scores[:, 0, :, _ON] = np.append(-_BREAK_COST, on_score)[:, None]
    search = _unit_load().search(beam_width=None)
    search.advance(np.append(np.nan, step)[:, None], scores)
    moves = np.diff(search.settle(np.full(len(scores), len(scores) - 1))[:, 0])
    rise, fall = np.flatnonzero(moves == _ON - _OFF), np.flatnonzero(moves == _OFF - _ON)
    plausible = (at[fall] - at[rise]) * hours <= LONGEST_RUN_HOURS
    rise, fall = rise[plausible], fall[plausible]
    mismatch = mean_known(np.abs([step[rise] - 1, step[fall] + 1]), 0)
    return Runs(meter[rise], at[rise], at[fall], mismatch)
