import tracemalloc
from functools import reduce
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattshed import FactorialHMM, InputError
from wattshed.fhmm.estimators import Gaussian, Laplace, Residual

NOISE = 0.4
seeds = st.integers(0, 10**6)
chain_sizes = st.lists(st.integers(1, 3), min_size=1, max_size=4)


def problem(seed, sizes, steps=25, channels=2, noise=NOISE, stickiness=3.0):
    rng = np.random.default_rng(seed)
    means = [rng.uniform(0, 2, (size, channels)) for size in sizes]
    transitions = [rng.random((size, size)) + stickiness * np.eye(size) for size in sizes]
    transitions = [odds / odds.sum(1, keepdims=True) for odds in transitions]
    states = np.zeros((steps, len(sizes)), int)
    for step, (chain, odds) in product(range(steps), enumerate(transitions)):
        states[step, chain] = rng.choice(len(odds), p=odds[states[step - 1, chain]] if step else None)
    observed = sum(mean[column] for mean, column in zip(means, states.T, strict=True))
    return {"means": means, "transitions": transitions}, states, observed + rng.normal(0, noise, (steps, channels))


def gaussian(miss):
    return -0.5 * (miss / NOISE) ** 2 - np.log(NOISE * np.sqrt(2 * np.pi))


def laplace(miss):
    return -np.sqrt(2) * np.abs(miss) / NOISE - np.log(NOISE * np.sqrt(2))


def gaussian_or_residual(miss):
    unmodelled = np.where(miss > 0, np.log(0.3 / 2 / (1 + np.abs(miss) / 2) ** 2), -np.inf)
    return np.maximum(np.log(0.7) + gaussian(miss), unmodelled)


def viterbi(model, observed, density=gaussian, width=None, max_changes=None, scores=None):
    """The textbook algorithm on the product of the chains; with limits, the thesis's Algorithm 4."""
    joint = np.array(list(product(*(range(len(mean)) for mean in model["means"]))))
    expected = sum(mean[column] for mean, column in zip(model["means"], joint.T, strict=True))
    fit = np.nansum(density(observed[:, None] - expected), axis=2)
    moves = np.tile(np.log(reduce(np.kron, model["transitions"])), (len(observed), 1, 1))
    moves[:, (joint[:, None] != joint).sum(2) > (max_changes or np.inf)] = -np.inf
    best, pointers = fit[0], []
    for chain, column in zip(scores or [], joint.T, strict=False):
        moves += chain[:, column[:, None], column]
        best = best + chain[0, column, column]
    for step in range(1, len(observed)):
        best[np.argsort(-best)[width or len(best) :]] = -np.inf
        pointers.append((best[:, None] + moves[step]).argmax(0))
        best = (best[:, None] + moves[step]).max(0) + fit[step]
    path = [best.argmax()]
    for pointer in reversed(pointers):
        path.append(pointer[path[-1]])
    return joint[path[::-1]]


@pytest.mark.parametrize(
    ("estimator", "density"),
    [(Gaussian(), gaussian), (Laplace(), laplace), (Gaussian(Residual(2, share=0.3)), gaussian_or_residual)],
)
@given(seeds, chain_sizes)
def test_with_no_limits_it_is_exact_viterbi(estimator, density, seed, sizes):
    model, _, observed = problem(seed, sizes)
    hmm = FactorialHMM(**model, noise_std=NOISE, estimator=estimator)
    assert (hmm.decode(observed, beam_width=None, max_changes=None) == viterbi(model, observed, density)).all()


@given(seeds, chain_sizes)
def test_classifier_scores_and_missing_values_keep_it_exact(seed, sizes):
    model, _, observed = problem(seed, sizes)
    observed[5, 0] = observed[10:16] = np.nan
    scores = [np.random.default_rng(seed).normal(0, 2, (len(observed), size, size)) for size in sizes]
    states = FactorialHMM(**model, noise_std=NOISE).decode(observed, scores=scores, beam_width=10**6, max_changes=None)
    assert (states == viterbi(model, observed, scores=scores)).all()


@given(seeds, chain_sizes, st.integers(1, 8))
def test_the_paper_preset_is_algorithm_4(seed, sizes, width):
    model, _, observed = problem(seed, sizes)
    states = FactorialHMM(**model, noise_std=NOISE).decode(observed, preset="paper", beam_width=width)
    assert (states == viterbi(model, observed, width=width, max_changes=1)).all()


def test_a_python_estimator_is_asked_once_an_event_and_matches_the_compiled_one():
    model, _, observed = problem(1, [3, 2, 3])
    observed[7], asked = np.nan, []

    def estimator(batch):
        asked.append(batch.event)
        assert np.allclose(batch.expected, sum(m[s] for m, s in zip(model["means"], batch.states.T, strict=True)))
        return laplace(batch.observed - batch.expected).sum(1)

    states = FactorialHMM(**model, noise_std=NOISE, estimator=estimator).decode(observed)
    assert asked == [event for event in range(len(observed)) if event != 7]
    assert (states == viterbi(model, observed, laplace)).all()


def test_it_finds_the_state_again_after_a_gap():
    model, truth, observed = problem(2, [4] * 6, steps=300, channels=5, noise=0.05, stickiness=40)
    observed[100:200] = np.nan
    states = FactorialHMM(**model, noise_std=0.05).decode(observed, preset="paper", max_changes=4, beam_width=20)
    assert (states[200:] == truth[200:]).all()


def test_long_sequences_settle_in_blocks_without_changing_the_answer():
    model, _, observed = problem(3, [2, 3], steps=3500)
    assert (FactorialHMM(**model, noise_std=NOISE).decode(observed) == viterbi(model, observed)).all()


def test_durations_tell_apart_two_chains_of_equal_power():
    def hazards(dwell_bin):
        table = np.full((2, 12), 0.02)
        table[1] = np.where(np.arange(12) == dwell_bin, 0.9, 0.001)
        return table

    hmm = FactorialHMM(
        means=[[[0], [1]]] * 2, transitions=np.full((2, 2, 2), 0.5), noise_std=0.05, hazards=[hazards(4), hazards(8)]
    )
    observed = np.repeat([0, 1, 0, 1, 0], [5, 15, 5, 3, 5])[:, None]
    assert hmm.decode(observed).sum(0).tolist() == [3, 15]


def test_forty_chains_of_four_states_fit_in_bounded_memory():
    model, truth, observed = problem(4, [4] * 40, steps=40, channels=200, noise=0.1, stickiness=150)
    hmm = FactorialHMM(**model, noise_std=0.1)
    tracemalloc.start()
    states = hmm.decode(observed, beam_width=20)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (states == truth).mean() > 0.99
    assert peak_bytes < 200e6


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"transitions": [np.ones((2, 2))]}, {}, "sum to 1"),
        ({"transitions": [np.eye(3)]}, {}, r"transitions\[0\] has shape"),
        ({"means": [[[0, np.nan], [1, 1]]]}, {}, "means"),
        ({"means": [[[0], [1]]]}, {}, "observed has shape"),
        ({"noise_std": 0}, {}, "noise_std"),
        ({"estimator": lambda batch: [0.0]}, {}, "log likelihood for each"),
        ({}, {"beam_width": 0}, "beam_width"),
        ({}, {"width": 3}, "no option width"),
        ({}, {"preset": "fast"}, "preset"),
    ],
)
def test_bad_arguments_are_named(change, options, message):
    model, _, observed = problem(0, [2])
    with pytest.raises(InputError, match=message):
        FactorialHMM(**{**model, "noise_std": NOISE, **change}).decode(observed, **options)


def test_one_channel_may_be_a_plain_series_and_what_is_not_numbers_is_refused():
    hmm = FactorialHMM(means=[[[0], [1]]], transitions=[[[0.9, 0.1], [0.1, 0.9]]], noise_std=0.1)
    assert hmm.decode([0, 1, 1]).tolist() == [[0], [1], [1]]
    assert hmm.decode([]).shape == (0, 1)
    for observed in [[1], [3, 2]], ["on"], [1e200]:
        with pytest.raises(InputError, match="observed must"):
            hmm.decode(observed)
