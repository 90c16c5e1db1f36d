"""The experiment of Pal, Chelmis, Frincu and Prasanna (section VI), on control charts and on a real fleet.

uv run --group benchmarks python benchmarks/clustering_paper.py --data DIR --plots docs/images
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from clustering_data import fleet_table
from sklearn.cluster import KMeans

from wattshed import OnlineKMeans, arima

METERS, INTERVALS = 50, 90 * 96
TRAINING_SHARE = 2 / 3
SEEDS = range(3)
CLUSTER_COUNTS = [2, 4, 6, 8, 10, 15, 20]


def control_charts(seed: int) -> np.ndarray:
    """Alcock and Manolopoulos's six patterns, in turn. Trends and shifts are stretched from 60 steps to three months.

    The level is 40 and not 30, so that a falling trend stays above zero, where MAPE is defined.
    """
    rng = np.random.default_rng(seed)
    step = np.arange(INTERVALS)
    series = 40 + 2 * rng.uniform(-3, 3, (METERS, INTERVALS))
    for meter in range(METERS):
        cycle = rng.uniform(10, 15) * np.sin(2 * np.pi * step / rng.uniform(10, 15))
        trend = rng.uniform(0.2, 0.5) * 60 * step / INTERVALS
        shift = rng.uniform(7.5, 20) * (step >= rng.uniform(1 / 3, 2 / 3) * INTERVALS)
        series[meter] += [0, cycle, trend, -trend, shift, -shift][meter % 6]
    return series


def real_meters(table: np.ndarray, seed: int) -> np.ndarray:
    """Drawn from the meters whose every reading is above zero, so that MAPE leaves no point out."""
    series = table[:, np.isfinite(table).all(2).any(0)].reshape(len(table), -1).astype(float)
    return np.random.default_rng(seed).choice(series[(series > 0).all(1)], METERS, replace=False)


def incremental(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    """In random order, the first k meters start the clusters and each later one joins the nearest running mean."""
    order = np.random.default_rng(seed).permutation(len(points))
    labels, means = np.full(len(points), -1), points[order[:k]]
    labels[order[:k]] = range(k)
    for meter in order[k:]:
        labels[meter] = cluster = ((means - points[meter]) ** 2).sum(1).argmin()
        means[cluster] = points[labels == cluster].mean(0)
    return labels


METHODS = {
    "OTSC, paper preset": lambda points, k, seed: OnlineKMeans(k, preset="paper", random_state=seed).fit_predict(
        points
    ),
    "OTSC, default": lambda points, k, seed: OnlineKMeans(k, random_state=seed).fit_predict(points),
    "batch k-means": lambda points, k, seed: KMeans(k, init="random", n_init=1, random_state=seed).fit_predict(points),
    "batch greedy k-means++": lambda points, k, seed: KMeans(k, random_state=seed).fit_predict(points),
    "incremental": incremental,
    "random groups": lambda points, k, seed: np.random.default_rng(seed).permutation(len(points)) % k,
}
OTSC = ["OTSC, paper preset", "OTSC, default"]
COMPARED = {
    "cost": [*OTSC, "batch k-means", "batch greedy k-means++"],
    "mape": [*OTSC, "incremental", "random groups"],
    "total": [*OTSC, "incremental", "random groups"],
}
TITLES = {"cost": "k-means cost", "mape": "mean MAPE of the groups (%)", "total": "MAPE of their total (%)"}


def scores(series: np.ndarray, method: str, k: int, seed: int) -> dict[str, float]:
    """Cluster the training months; forecast each group's sum one step ahead through the rest."""
    split = round(TRAINING_SHARE * series.shape[1])
    labels = METHODS[method](series[:, :split], k, seed)
    groups = [series[labels == label] for label in np.unique(labels)]
    result = {"cost": sum(len(group) * group[:, :split].var(0).sum() for group in groups)}
    if method in COMPARED["mape"]:
        loads, origins = np.array([group.sum(0) for group in groups]), np.arange(split, series.shape[1])
        forecasts = np.array([arima.select(load[:split]).forecast_from(load, origins, 1)[:, 0] for load in loads])
        result["mape"] = 100 * np.abs(forecasts / loads[:, split:] - 1).mean()
        result["total"] = 100 * np.abs(forecasts.sum(0) / loads[:, split:].sum(0) - 1).mean()
    return result


def run(fleets: list[np.ndarray]) -> dict[str, dict[str, np.ndarray]]:
    """By measure and method, an array of (k, seed)."""
    runs = {
        method: [[scores(fleets[seed], method, k, seed) for seed in SEEDS] for k in CLUSTER_COUNTS]
        for method in METHODS
    }
    return {
        measure: {method: np.array([[one[measure] for one in row] for row in runs[method]]) for method in methods}
        for measure, methods in COMPARED.items()
    }


def print_table(results: dict, measure: str) -> None:
    print(f"\n{TITLES[measure]}{', over that of batch k-means' * (measure == 'cost')}\n")
    print("| data | method | " + " | ".join(f"k = {k}" for k in CLUSTER_COUNTS) + " |")
    print("|---|---" + "|---:" * len(CLUSTER_COUNTS) + "|")
    for name, result in results.items():
        unit = result["cost"]["batch k-means"] if measure == "cost" else 1
        for method, values in result[measure].items():
            print(f"| {name} | {method} | " + " | ".join(f"{value:.2f}" for value in (values / unit).mean(1)) + " |")


def plot(results: dict, measure: str, path: Path) -> None:
    """Lines join the means of the seeds, and dots show each seed."""
    figure, panels = plt.subplots(
        1, len(results), figsize=(4.5 * len(results), 3.4), layout="constrained", squeeze=False
    )
    for panel, (name, result) in zip(panels[0], results.items(), strict=True):
        for method, values in result[measure].items():
            color = f"C{list(METHODS).index(method)}"
            panel.plot(CLUSTER_COUNTS, values.mean(1), color=color, label=method)
            panel.plot(CLUSTER_COUNTS, values, ".", color=color, alpha=0.4)
        panel.set(title=name, xlabel="k", ylabel=TITLES[measure], xticks=CLUSTER_COUNTS, ylim=0)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0, 0].legend(frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with fleets/swiss.parquet")
    parser.add_argument("--plots", type=Path, help="the folder for the two plots")
    options = parser.parse_args()
    results = {"control charts": run([control_charts(seed) for seed in SEEDS])}
    if options.data:
        table = fleet_table(options.data, "swiss")
        results["Swiss homes"] = run([real_meters(table, seed) for seed in SEEDS])
    for measure in COMPARED:
        print_table(results, measure)
    if options.plots:
        for measure in "cost", "mape":
            plot(results, measure, options.plots / f"clustering-{measure}.png")


if __name__ == "__main__":
    main()
