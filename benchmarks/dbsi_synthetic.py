"""The thesis's first experiment: error and time against beam width, beside AFAMAP and structured mean field.

Each problem has 10 cyclic chains of 4 states and 4 channels, and 500 steps (Kolter and Jaakkola 2012).
"""

import argparse
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np
from fhmm_peers import afamap, structured_mean_field
from sklearn.cluster import KMeans

from wattshed import FactorialHMM
from wattshed.fhmm.estimators import Laplace

STEPS, STATES, CHANNELS, NOISE_STD = 500, 4, 4, 0.1
TRAINING_RUNS = 20
WIDTHS = (1, 3, 10, 30, 100, 300, 1000)
PEERS = {
    "AFAMAP": afamap,
    "AFAMAP, no difference model": partial(afamap, difference_model=False),
    "structured mean field": structured_mean_field,
}


@dataclass(frozen=True)
class Problem:
    means: np.ndarray
    transitions: np.ndarray

    @classmethod
    def draw(cls, rng, chains=10):
        odds_of_advancing = (rng.random((chains, STATES, 1)) + (np.arange(STATES) < STATES - 1)[:, None]) / 30
        odds = np.eye(STATES) + odds_of_advancing * np.roll(np.eye(STATES), 1, axis=1)
        return cls(rng.uniform(0, 2, (chains, STATES, CHANNELS)), odds / odds.sum(2, keepdims=True))

    def run(self, rng):
        """Each chain's output, (steps, chains, channels), and their noisy sum."""
        chains, states = np.arange(len(self.means)), [rng.integers(STATES, size=len(self.means))]
        for luck in rng.random((STEPS - 1, len(chains))):
            states.append((states[-1] + (luck > self.transitions[chains, states[-1], states[-1]])) % STATES)
        outputs = self.means[chains, states]
        return outputs, outputs.sum(1) + rng.normal(0, NOISE_STD, (STEPS, CHANNELS))

    def known(self):
        return FactorialHMM(means=self.means, transitions=self.transitions, noise_std=NOISE_STD), self.means

    def learned(self, rng):
        """From held-out runs with a noisy sub-meter on each chain. The true states are never seen."""
        outputs, observed = map(np.concatenate, zip(*(self.run(rng) for _ in range(TRAINING_RUNS)), strict=True))
        means, transitions = [], []
        for submeter in (outputs + rng.normal(0, NOISE_STD, outputs.shape)).swapaxes(0, 1):
            clusters = KMeans(STATES, n_init=3, random_state=0).fit(submeter)
            labels, counts = clusters.labels_, np.zeros((STATES, STATES))
            by_run = labels.reshape(TRAINING_RUNS, STEPS)
            np.add.at(counts, (by_run[:, :-1], by_run[:, 1:]), 1)
            means.append(clusters.cluster_centers_)
            transitions.append(counts / counts.sum(1, keepdims=True))
            observed = observed - clusters.cluster_centers_[labels]
        noise_std = np.sqrt(2) * np.abs(observed).mean(0)
        model = FactorialHMM(means=means, transitions=transitions, noise_std=noise_std, estimator=Laplace())
        return model, np.array(means)


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def error(estimate, outputs):
    return np.linalg.norm(estimate - outputs) / np.linalg.norm(outputs)


def measure(problems, seed):
    """Mean error and CPU seconds by (method, beam width)."""
    runs = defaultdict(list)
    for rng in np.random.default_rng(seed).spawn(problems):
        problem = Problem.draw(rng)
        outputs, observed = problem.run(rng)
        for name, peer in PEERS.items():
            beliefs, seconds = timed(peer, problem.means, problem.transitions, observed, NOISE_STD)
            likeliest = problem.means[np.arange(len(problem.means)), beliefs.argmax(2)]
            expected = np.einsum("tck,ckd->tcd", beliefs, problem.means)
            runs[name, None].append((error(likeliest, outputs), seconds, error(expected, outputs)))
        for parameters, (model, means) in {"known": problem.known(), "learned": problem.learned(rng)}.items():
            model.decode(observed[:2])  # compiles
            for preset in "paper", "default":
                for width in WIDTHS:
                    states, seconds = timed(model.decode, observed, preset=preset, beam_width=width)
                    estimate = means[np.arange(len(means)), states]
                    runs[f"DBSI {preset}, {parameters}", width].append((error(estimate, outputs), seconds))
    return {key: np.mean(values, axis=0) for key, values in runs.items()}


def print_tables(results):
    for column, title, style in (0, "error", "{:.3f}"), (1, "CPU seconds", "{:.2g}"):
        print(f"\n| {title}, by beam width | " + " | ".join(map(str, WIDTHS)) + " |\n|---" + "|--:" * len(WIDTHS) + "|")
        for name in dict.fromkeys(name for name, width in results if width):
            print(f"| {name} | " + " | ".join(style.format(results[name, width][column]) for width in WIDTHS) + " |")
    print("\n| method | error of likeliest states | CPU seconds | error of expected outputs |\n|---|--:|--:|--:|")
    for name in PEERS:
        print("| {} | {:.3f} | {:.2g} | {:.3f} |".format(name, *results[name, None]))


def plot(results, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
    for column, (axis, title) in enumerate(zip(axes, ["error", "CPU seconds"], strict=True)):
        for name in dict.fromkeys(name for name, width in results if width):
            style = ("C0" if "default" in name else "C1") + ("o--" if "learned" in name else "o-")
            axis.plot(WIDTHS, [results[name, width][column] for width in WIDTHS], style, markersize=4, label=name)
        for name, color in zip(PEERS, ["C2", "C4", "C7"], strict=True):
            axis.axhline(results[name, None][column], color=color, linestyle=":", label=name)
        axis.set(xscale="log", yscale="log" if column else "linear", xlabel="beam width", ylabel=title)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=85)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", metavar="PNG")
    arguments = parser.parse_args()
    results = measure(arguments.problems, arguments.seed)
    print_tables(results)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
