"""Cost of each way to cluster, over that of scikit-learn's KMeans, on simulated and real daily shapes.

uv run --group benchmarks python benchmarks/clustering_quality.py --data DIR
"""

import argparse
from pathlib import Path

import numpy as np
from clustering_data import daily_shapes, full_cost, load_shapes
from clustering_speed import CONTESTANTS

from wattshed import BatchKMeans, OnlineKMeans

K = 12
SEEDS = range(3)
FLEETS = ["swiss", "london", "cambridge", "quebec"]


def sorted_stream(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Read once, in blocks of about 1,000 that arrive in order of their peak time."""
    blocks = np.array_split(points[points.argmax(1).argsort(kind="stable")], len(points) // 1000)
    return OnlineKMeans(k, random_state=seed).fit(iter(blocks)).cluster_centers_


def fitter(kind, **options):
    return lambda points, k, seed: kind(k, random_state=seed, **options).fit(points).cluster_centers_


METHODS = {
    "`OnlineKMeans`": fitter(OnlineKMeans),
    "sorted stream": sorted_stream,
    "paper preset": fitter(OnlineKMeans, preset="paper"),
    "`BatchKMeans`": fitter(BatchKMeans),
    "MiniBatchKMeans": CONTESTANTS["MiniBatchKMeans"],
    "faiss": CONTESTANTS["faiss"],
}


def mean_cost(fit, seen: np.ndarray, judged: np.ndarray) -> float:
    return float(np.mean([full_cost(judged, fit(seen, K, seed)) for seed in SEEDS]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with fleets/NAME.parquet")
    data = parser.parse_args().data
    clean = load_shapes(100_000, 96)
    rare = clean.copy()
    rare[::20_000, 40:48] += 400
    sets = {"simulated": clean, "simulated, 5 far points": rare}
    sets |= {fleet: daily_shapes(data, fleet) for fleet in FLEETS if data}
    print("| days | count | " + " | ".join(METHODS) + " | certificate |\n|---" + "|---:" * (len(METHODS) + 2) + "|")
    for name, points in sets.items():
        reference = mean_cost(CONTESTANTS["KMeans"], points, points)
        cells = [f"{mean_cost(fit, points, points) / reference:.3f}" for fit in METHODS.values()]
        certified = OnlineKMeans(K).fit(points).certify(points).ratio
        print(f"| {name} | {len(points):,} | " + " | ".join(cells) + f" | {certified:.2f} |", flush=True)

    poisoned = clean.copy()
    poisoned[::100] = np.random.default_rng(0).pareto(1.5, poisoned[::100].shape) * 20
    reference = mean_cost(CONTESTANTS["KMeans"], clean, clean)
    print("\nWith 1% of the simulated days poisoned, the cost on the clean days:")
    for fraction in 0, 0.02:
        cost = mean_cost(fitter(OnlineKMeans, outlier_fraction=fraction), poisoned, clean)
        print(f"- outlier_fraction={fraction}: {cost / reference:.3f}")


if __name__ == "__main__":
    main()
