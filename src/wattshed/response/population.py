"""How a fleet's meters respond, fitted to all of them at once by empirical Bayes.

A meter's measured reduction in an event is taken to be

    strength of the event x keenness of the meter x typical response x whim + error of the baseline,

where the typical response grows with the meter's load. Choosing meters by their raw reductions would choose those
with lucky errors. Each keenness is therefore drawn towards the fleet's, by as much as its errors warrant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from wattshed.core.arrays import Bools, Floats

# Events share the days that their baselines rest on, so a meter's errors are correlated about this much.
ERROR_CORRELATION = 0.05
# What is believed before any event is seen, and how many observations that belief is worth.
_PRIOR_KEENNESS_VARIANCE, _PRIOR_WHIM_VARIANCE, _PRIOR_NOISE_SHARE, _PRIOR_COUNT = 0.5, 0.35, 0.7, 10
_PRIOR_ELASTICITY, _PRIOR_ELASTICITY_SD = 0.8, 0.2
_LEAST_NOISE_KW2 = 1e-6
_ROUNDS = 4


@dataclass(frozen=True)
class Record:
    """Arrays are (events, meters), hold means over each event's intervals, and are zero where not `seen`."""

    seen: Bools
    reduction_kw: Floats
    noise_kw2: Floats
    """The baseline's mean squared error on similar days."""
    drivers: Floats
    """(2, events, meters), as `Exposure.drivers`."""
    slopes: Floats
    """(3, events, meters): how the reduction and the drivers changed for each hour into the event."""

    @classmethod
    def blank(cls, events: int, meters: int) -> "Record":
        shape = events, meters
        shapes = shape, shape, (2, *shape), (3, *shape)
        return cls(np.zeros(shape, bool), *(np.zeros(each, np.float32) for each in shapes))

    def of_meters(self, meters: slice | Bools) -> "Record":
        return Record(*(getattr(self, field.name)[..., meters] for field in fields(self)))

    def with_error(self, error_kw: Floats) -> "Record":
        """As it would be had each meter used that much more on its days of comparison."""
        drivers = np.stack([self.drivers[0], np.maximum(self.drivers[1] + error_kw, 0)])
        return replace(self, reduction_kw=self.reduction_kw + error_kw, drivers=drivers)

    @cached_property
    def known(self) -> Bools:
        """The meters that were seen at least once."""
        return np.asarray(self.seen.any(0))

    @cached_property
    def mean_drivers(self) -> Floats:
        """(2, meters): over the events in which the meter was seen."""
        mean: Floats = self.drivers.sum(1) / np.maximum(self.seen.sum(0, np.float32), 1)
        return mean


@dataclass(frozen=True)
class Population:
    """What all meters have in common. Variances are relative to the square of the typical response."""

    least_kw: float
    """The typical response of a meter with no load to shed."""
    shares: Floats
    """Of each driver that is typically shed."""
    strength: Floats
    """Of each past event; 1 on average."""
    elasticity: float = _PRIOR_ELASTICITY
    """1 if a meter sheds a fixed share of its load, and 0 if a fixed kW."""
    keenness_variance: float = _PRIOR_KEENNESS_VARIANCE
    whim_variance: float = _PRIOR_WHIM_VARIANCE
    """Opt-outs and changes of effort from one event to the next."""
    noise_share: float = _PRIOR_NOISE_SHARE
    """Below 1 where a meter that happens to use more also sheds more."""

    def shed_kw(self, drivers: Floats) -> Floats:
        return np.tensordot(self.shares.astype(np.float32), drivers, 1)

    def typical_kw(self, drivers: Floats, record: Record) -> Floats:
        """(occasions, meters), from drivers as (2, occasions, meters)."""
        now_kw = self.shed_kw(drivers)
        before_kw = np.where(record.known, self.shed_kw(record.mean_drivers), now_kw.mean(0))
        return self.least_kw + self.elasticity * now_kw + (1 - self.elasticity) * before_kw

    def weigh(self, record: Record) -> tuple[Floats, Floats, Floats]:
        """Each observation's expected size, its variance for a given keenness, and its weight."""
        expected_kw = self.typical_kw(record.drivers, record) * self.strength.astype(np.float32)[:, None] * record.seen
        variance_kw2 = self.whim_variance * expected_kw**2 + self.noise_share * record.noise_kw2 + _LEAST_NOISE_KW2
        return expected_kw, variance_kw2, expected_kw / variance_kw2

    def keenness(self, record: Record, leave_out: int | None = None) -> tuple[Floats, Floats]:
        """Each meter's posterior mean and variance; the prior's for a meter that was never seen."""
        expected_kw, _, weight = self.weigh(record)
        if leave_out is not None:
            weight[leave_out] = 0
        precision = (weight * expected_kw).sum(0)
        excess = (weight * (record.reduction_kw - expected_kw)).sum(0)
        shared = ERROR_CORRELATION * _cross_sum(weight * np.sqrt(record.noise_kw2))
        discount = np.divide(precision, precision + shared, out=np.ones_like(precision), where=precision > 0)
        variance = 1 / (1 / self.keenness_variance + discount * precision)
        return np.maximum(1 + variance * discount * excess, 0), variance


def fit_population(record: Record) -> Population:
    """By the method of moments, each round weighting the observations as the last one suggests."""
    seen, reduction_kw = record.seen, record.reduction_kw.astype(np.float64)
    design = np.vstack([np.ones(seen.sum()), record.drivers[:, seen]]).T
    population = Population(float(np.abs(reduction_kw[seen]).mean()), np.zeros(2), np.ones(len(seen)))
    for _ in range(_ROUNDS):
        spread = population.keenness_variance + population.whim_variance
        variance_kw2 = spread * population.typical_kw(record.drivers, record) ** 2 + record.noise_kw2
        trust = seen / (variance_kw2.astype(np.float64) + _LEAST_NOISE_KW2)
        least_kw, *shares = _nonnegative_fit(design, reduction_kw[seen], trust[seen])
        population = replace(population, least_kw=float(least_kw), shares=np.array(shares))
        typical_kw = population.typical_kw(record.drivers, record)
        strength = ((trust * typical_kw * reduction_kw).sum(1) + 1) / ((trust * typical_kw**2).sum(1) + 1)
        population = _with_variances(replace(population, strength=np.maximum(strength, 0)), record)
        population = replace(population, elasticity=_elasticity(population, record))
    return population


def _with_variances(population: Population, record: Record) -> Population:
    """Keenness shows in how a meter's events agree; whim and noise show in how they differ."""
    expected_kw, variance_kw2, weight = (each.astype(np.float64) for each in population.weigh(record))
    excess_kw, precision = record.reduction_kw - expected_kw, (weight * expected_kw).sum(0)
    trust = 1 / (1 + population.keenness_variance * precision) ** 2
    agreement = _cross_sum(weight * excess_kw) - ERROR_CORRELATION * _cross_sum(weight * np.sqrt(record.noise_kw2))
    pairs = trust @ _cross_sum(weight * expected_kw)
    [keenness] = _toward([_PRIOR_KEENNESS_VARIANCE], np.array([[pairs]]), np.array([trust @ agreement]))
    per_precision = np.divide(1, precision, out=np.zeros_like(precision), where=precision > 0)
    own_kw = excess_kw - expected_kw * (weight * excess_kw).sum(0) * per_precision
    freedom = record.seen * (1 - weight * expected_kw * per_precision)
    parts = np.stack([expected_kw**2, record.noise_kw2]).reshape(2, -1) / variance_kw2.ravel()
    gram, moments = (parts * freedom.ravel()) @ parts.T, parts @ (own_kw**2 / variance_kw2).ravel()
    whim, noise = _toward([_PRIOR_WHIM_VARIANCE, _PRIOR_NOISE_SHARE], gram, moments)
    return replace(population, keenness_variance=keenness, whim_variance=whim, noise_share=noise)


def _elasticity(population: Population, record: Record) -> float:
    """One Newton step, from whether meters shed more in the events in which they had more load than usual."""
    expected_kw, variance_kw2, _ = population.weigh(record)
    keenness = population.keenness(record)[0]
    extra_kw = keenness * record.seen * population.shed_kw(record.drivers - record.mean_drivers[:, None])
    own_kw = keenness * expected_kw
    # What is common to an event is put down to its strength instead.
    common = (extra_kw * own_kw / variance_kw2).sum(1) / ((own_kw**2 / variance_kw2).sum(1) + _LEAST_NOISE_KW2)
    extra_kw -= common[:, None] * own_kw
    pull = _PRIOR_ELASTICITY_SD**-2
    push = (extra_kw * (record.reduction_kw - own_kw) / variance_kw2).sum()
    step = (push + pull * (_PRIOR_ELASTICITY - population.elasticity)) / ((extra_kw**2 / variance_kw2).sum() + pull)
    return float(np.clip(population.elasticity + step, 0, 1))


def _toward(prior: Sequence[float], gram: Floats, moments: Floats) -> list[float]:
    """Solve normal equations, drawn towards `prior` and kept above a small part of it."""
    pull = _PRIOR_COUNT / np.square(prior)
    solution = np.linalg.solve(gram + np.diag(pull), moments + pull * prior)
    return [max(float(value), believed / _PRIOR_COUNT) for value, believed in zip(solution, prior, strict=True)]


def _cross_sum(terms: Floats) -> Floats:
    """The sum of the products of different events' terms."""
    total: Floats = terms.sum(0) ** 2 - (terms**2).sum(0)
    return total


def _nonnegative_fit(design: Floats, target: Floats, weights: Floats) -> Floats:
    """Weighted least squares with no negative coefficient, by trying every subset of the few columns."""
    gram, moments, columns = design.T * weights @ design, design.T * weights @ target, range(design.shape[1])
    best: Floats = np.zeros(len(moments))
    for used in (list(subset) for size in columns for subset in combinations(columns, size + 1)):
        fit = np.zeros(len(moments))
        fit[used] = np.linalg.lstsq(gram[np.ix_(used, used)], moments[used])[0]
        best = fit if fit.min() >= 0 and fit @ moments > best @ moments else best
    return best
