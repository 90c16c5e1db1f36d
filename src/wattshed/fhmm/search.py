"""The beam search over a stream of events: feed it evidence as it comes, and settle old events when you must."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wattshed.core.arrays import Floats, Ints
from wattshed.core.errors import InputError
from wattshed.fhmm import kernels
from wattshed.fhmm.estimators import Batch, Noise

if TYPE_CHECKING:
    from wattshed.fhmm.model import FactorialHMM

# An unknown start is built chain by chain, keeping this many partial states for each path of the beam, up to a cap.
_START_BREADTH, _WIDEST_START = 32, 40_000
_FIRST_ROOM = 2048


class Search:
    """Made by `FactorialHMM.search`. Memory grows with the unsettled events alone."""

    def __init__(self, model: "FactorialHMM", limits: kernels.Limits) -> None:
        self._model, self._limits = model, limits
        chains, states = model.chains.keys.shape
        self.unsettled = 0
        self._settled = 0
        # The trail's event 0 is the last settled one, which the next must follow; at first it is a blank.
        timed = chains if model.chains.stay_log.shape[2] > 1 else 0
        self._trail = kernels.Trail(
            states=np.zeros((_FIRST_ROOM + limits.width, chains), np.uint8),
            parent=np.zeros(_FIRST_ROOM + limits.width, np.int64),
            first=np.array([0, 1]),
            best=np.array([0]),
            score=np.empty(limits.width),
            entered=np.empty((2, limits.width, timed)),
        )
        moves = limits.width * chains * (states - 1)
        kinds = (np.int32, np.int32, float, np.int32, float)
        self._options = kernels.Options(np.empty(limits.width + 1, np.int32), *(np.empty(moves, k) for k in kinds))
        self._found = self._room_for_candidates(max(_FIRST_ROOM, limits.width))

    def advance(
        self,
        observed: Floats,
        scores: Floats | None = None,
        times: Floats | None = None,
        restarts: ArrayLike = (),
    ) -> None:
        """Take in further events. The arguments are those of `FactorialHMM.decode`, with `scores` in one padded array.

        They are trusted to have the right shapes.
        """
        seen, events = self._settled + self.unsettled, len(observed)
        evidence = kernels.Evidence(
            np.ascontiguousarray(observed, float),
            np.arange(seen, seen + events, dtype=float) if times is None else np.ascontiguousarray(times, float),
            np.empty((0, 0, 0, 0)) if scores is None else np.ascontiguousarray(scores, float),
        )
        room = self.unsettled + events + 2
        self._trail = self._trail._replace(first=_grown(self._trail.first, room), best=_grown(self._trail.best, room))
        starts = set(np.asarray(restarts).tolist()) | (set() if seen else {0})
        for first, stop in pairwise(sorted({0, events} | starts)):
            if first in starts:
                self._start(evidence, first)
                first += 1
            while first < stop:
                first = self._run(evidence, first, stop)

    def settle(self, judges: Ints) -> Ints:
        """Give up the oldest `len(judges)` events and return their states, (events, chains).

        Event n takes its state from the path that was best at event `judges[n]`, both counted from the oldest
        unsettled event. Judges must not fall, nor come before their event.
        """
        trail, count = self._trail, len(judges)
        rows = np.empty(count, np.int64)
        kernels.trace_back(trail.parent, trail.best[1:], np.asarray(judges, np.int64), rows)
        states: Ints = trail.states[rows].astype(np.int64)
        self._settled, self.unsettled = self._settled + count, self.unsettled - count
        first, events = trail.first[count], slice(count, count + self.unsettled + 2)
        kept = slice(first, trail.first[events][-1])
        size = kept.stop - first
        trail.states[:size], trail.parent[:size] = trail.states[kept], trail.parent[kept] - first
        self._trail = trail._replace(
            first=trail.first[events] - first,
            best=trail.best[events] - first,
            entered=trail.entered[::-1].copy() if count % 2 else trail.entered,
        )
        return states

    def _run(self, evidence: kernels.Evidence, first: int, stop: int) -> int:
        """Run as many events as the buffers allow, growing them where that is none."""
        self._make_room_on_trail()
        model, limits, trail, found, options = self._model, self._limits, self._trail, self._found, self._options
        if isinstance(model.estimator, Noise):
            reached = kernels.advance(
                model.chains, model.density, evidence, first, stop, limits, trail, self.unsettled, found, options
            )
        else:
            reached = first + self._run_in_python(model.estimator, evidence, first)
        if reached == first:
            self._found = self._room_for_candidates(4 * len(found.path))
        self.unsettled += reached - first
        return reached

    def _run_in_python(self, estimator: Callable[[Batch], ArrayLike], evidence: kernels.Evidence, event: int) -> bool:
        model, trail, found, options, latest = self._model, self._trail, self._found, self._options, self.unsettled
        count = kernels.expand(
            model.chains, model.density, evidence, event, self._limits, trail, latest, found, options
        )
        if count == kernels.FULL:
            return False
        previous = trail.states[trail.first[latest] + found.path[:count]]
        states = previous.copy()
        kernels.spell_out_all(found, options, states)
        found.total[:count] += self._ask(estimator, evidence.observed[event], found.moments[:count], states, previous)
        kernels.select(found, options, count, evidence.times[event], self._limits, trail, latest)
        return True

    def _ask(
        self, estimator: Callable[[Batch], ArrayLike], observed: Floats, moments: Floats, states: Ints, previous: Ints
    ) -> Floats:
        if np.isnan(observed).all():
            return np.zeros(len(states))
        event = self._settled + self.unsettled
        batch = Batch(event, observed, moments[:, : len(observed)], states.astype(int), previous.astype(int))
        scores = np.asarray(estimator(batch), float)
        if scores.shape != (len(states),) or not np.isfinite(scores.max()):
            raise InputError(
                f"At event {event} the estimator must return a log likelihood for each of {len(states)} candidates, "
                f"with no NaN and at least one finite; it returned shape {scores.shape}."
            )
        return scores

    def _start(self, evidence: kernels.Evidence, event: int) -> None:
        """Begin afresh, with no assumption about the state before."""
        self._make_room_on_trail()
        model, limits, trail, latest = self._model, self._limits, self._trail, self.unsettled
        initial_log = model.initial_log
        if len(evidence.scores):
            initial_log = initial_log + np.maximum(evidence.scores[event].diagonal(0, 1, 2), kernels.IMPOSSIBLE)
        states, moments, scores = self._plausible_states(initial_log, evidence.observed[event])
        if isinstance(model.estimator, Noise):
            kernels.estimate_all(model.density, evidence.observed, event, moments, scores)
        else:
            scores += self._ask(model.estimator, evidence.observed[event], moments, states, states)
        scores -= scores.max()
        kept = np.flatnonzero(scores >= max(-limits.margin, kernels.IMPOSSIBLE / 2))
        kept = kept[np.argsort(-scores[kept], kind="stable")[: limits.width]]
        first = trail.first[latest + 1]
        rows = slice(first, first + len(kept))
        trail.states[rows], trail.parent[rows], trail.score[: len(kept)] = (
            states[kept],
            trail.best[latest],
            scores[kept],
        )
        trail.entered[1 - latest % 2] = evidence.times[event]
        trail.first[latest + 2], trail.best[latest + 1] = rows.stop, first
        self.unsettled += 1

    def _plausible_states(self, initial_log: Floats, observed: Floats) -> tuple[Ints, Floats, Floats]:
        """Joint states with their moments and priors. The chains not yet chosen count as Gaussian noise."""
        model, channels, width = self._model, len(observed), self._limits.width
        breadth = max(width, min(_START_BREADTH * width, _WIDEST_START))
        moments, priors = np.zeros((1, 2 * channels)), np.zeros(1)
        states = np.zeros((1, len(model.sizes)), np.uint8)
        for chain, size in enumerate(model.sizes):
            moments = (moments[:, None] + model.chains.state_moments[chain, :size]).reshape(-1, 2 * channels)
            priors = (priors[:, None] + initial_log[chain, :size]).ravel()
            states = states.repeat(size, 0)
            states.reshape(-1, size, len(model.sizes))[:, :, chain] = np.arange(size)
            if len(priors) > breadth and chain + 1 < len(model.sizes):
                mean, variance = model.rest_moments(chain + 1)
                misfit = np.nansum((observed - mean - moments[:, :channels]) ** 2 / variance, axis=1) / 2
                kept = np.sort(np.argpartition(misfit - priors, breadth)[:breadth])
                moments, priors, states = moments[kept], priors[kept], states[kept]
        return states, moments, priors

    def _make_room_on_trail(self) -> None:
        trail = self._trail
        needed = int(trail.first[self.unsettled + 1]) + self._limits.width
        if 4 * needed > 3 * len(trail.parent):
            self._trail = trail._replace(
                states=_grown(trail.states, 2 * needed), parent=_grown(trail.parent, 2 * needed)
            )

    def _room_for_candidates(self, size: int) -> kernels.Candidates:
        return kernels.Candidates(
            path=np.empty(size, np.int32),
            previous=np.empty(size, np.int32),
            option=np.empty(size, np.int32),
            key=np.empty(size, np.int64),
            prior=np.empty(size),
            total=np.empty(size),
            moments=np.empty((size, self._model.chains.state_moments.shape[2])),
            ranked=np.empty(size),
            slots=np.empty(2 ** math.ceil(math.log2(2 * size)), np.int32),
        )


def _grown(array: NDArray[Any], rows: int) -> NDArray[Any]:
    if len(array) >= rows:
        return array
    grown = np.zeros((rows, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
