"""The thesis's two rivals, after Kolter and Jaakkola (2012) and Ghahramani and Jordan (1997).

Both take (chains, states, channels) means and (chains, states, states) transitions, and return each chain's state
probabilities, (steps, chains, states).
"""

import clarabel
import numpy as np
from scipy import sparse

SWEEPS, COOLING_SWEEPS = 20, 15


def afamap(means, transitions, observed, noise_std, difference_model=True):
    """A convex quadratic programme over relaxed indicators of each allowed transition at each step.

    The other variables are the residuals of the sum, which keeps the quadratic term diagonal.
    """
    (chains, states, _), steps = means.shape, len(observed)
    chain, origin, target = np.nonzero(transitions)
    moves, changes = np.arange(len(chain)), origin != target

    def indicator(rows, size):
        return sparse.csr_array((np.ones(len(moves)), (rows, moves)), (size, len(moves)))

    arrives, leaves = (indicator(chain * states + state, chains * states) for state in (target, origin))
    cost = np.tile(-np.log(transitions[chain, origin, target]), (steps, 1))
    cost[0] = 0
    if difference_model:
        step, own_step = np.diff(observed, axis=0)[:, None], means[chain, target] - means[chain, origin]
        cost[1:] += (((step - own_step) ** 2).sum(2) - (step**2).sum(2)) / (4 * noise_std**2)

    every, indicators, residuals = sparse.eye_array(steps), cost.size, observed.size
    earlier, later = sparse.eye_array(steps - 1, steps), sparse.eye_array(steps - 1, steps, k=1)
    equalities = [
        ([sparse.kron(every, means[chain, target].T), sparse.eye_array(residuals)], observed.ravel()),
        ([sparse.kron(sparse.eye_array(1, steps), indicator(chain, chains)), None], np.ones(chains)),
        ([sparse.kron(earlier, arrives) - sparse.kron(later, leaves), None], np.zeros((steps - 1) * chains * states)),
    ]
    upper_bounds = [
        ([sparse.kron(every, changes[None] * 1.0), None], np.ones(steps)),
        ([-sparse.eye_array(indicators), None], np.zeros(indicators)),
    ]
    blocks, bounds = zip(*equalities, *upper_bounds, strict=True)
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.tol_gap_rel = settings.tol_feas = 1e-4
    solution = clarabel.DefaultSolver(
        sparse.diags_array(np.repeat([0, noise_std**-2], [indicators, residuals]), format="csc"),
        np.append(cost, np.zeros(residuals)),
        sparse.block_array(blocks, format="csc"),
        np.concatenate(bounds),
        [
            clarabel.ZeroConeT(sum(len(bound) for _, bound in equalities)),
            clarabel.NonnegativeConeT(sum(len(bound) for _, bound in upper_bounds)),
        ],
        settings,
    ).solve()
    if "Solved" not in str(solution.status):
        raise RuntimeError(f"AFAMAP's programme ended with {solution.status}")
    taken = np.reshape(solution.x[:indicators], cost.shape)
    return (taken @ arrives.T).reshape(steps, chains, states)


def structured_mean_field(means, transitions, observed, noise_std):
    """Forward-backward on one chain at a time, against what the others leave, as the noise cools to its true level."""
    chains, states, _ = means.shape
    beliefs = np.full((len(observed), chains, states), 1 / states)
    hottest = observed.var(0).mean() / noise_std**2
    for sweep in range(SWEEPS):
        variance = noise_std**2 * hottest ** max(1 - sweep / COOLING_SWEEPS, 0)
        for chain in range(chains):
            others = np.einsum("tck,ckd->td", beliefs, means) - beliefs[:, chain] @ means[chain]
            misfit = (((observed - others)[:, None] - means[chain]) ** 2).sum(2) / (2 * variance)
            likelihood = np.exp(np.maximum(misfit.min(1, keepdims=True) - misfit, -200))
            beliefs[:, chain] = _forward_backward(transitions[chain], likelihood)
    return beliefs


def _forward_backward(transitions, likelihood):
    forward, backward = likelihood.copy(), np.ones_like(likelihood)
    for step in range(1, len(likelihood)):
        forward[step] *= forward[step - 1] @ transitions / forward[step - 1].sum()
        ahead = transitions @ (likelihood[-step] * backward[-step])
        backward[-step - 1] = ahead / ahead.sum()
    both = forward / forward.sum(1, keepdims=True) * backward
    return both / both.sum(1, keepdims=True)
