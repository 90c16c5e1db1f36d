"""Time and full-data cost of `OnlineKMeans` beside scikit-learn and faiss. Each ends with a label for every point.

uv run --group benchmarks python benchmarks/clustering_speed.py
"""

import argparse
import time

import faiss
import numpy as np
from clustering_data import full_cost, load_shapes
from sklearn.cluster import KMeans, MiniBatchKMeans

from wattshed import OnlineKMeans

PROBLEMS = [
    (1_000_000, 96, 20, "float32"),
    (500_000, 96, 100, "float32"),
    (40_000, 2880, 20, "float32"),
    (200_000, 96, 20, "float64"),
    (10_000, 96, 8, "float32"),
    (50, 8640, 6, "float32"),
]
SETTLING_SECONDS = 0.2  # OpenMP's threads spin for a while after their work, which would slow the next contestant


def fit_faiss(points: np.ndarray, k: int, seed: int, sample_per_center: int = 256) -> np.ndarray:
    model = faiss.Kmeans(
        points.shape[1], k, seed=seed, min_points_per_centroid=1, max_points_per_centroid=sample_per_center
    )
    model.train(points)
    model.assign(points)
    return model.centroids


CONTESTANTS = {
    "wattshed": lambda points, k, seed: OnlineKMeans(k, random_state=seed).fit(points).cluster_centers_,
    "KMeans": lambda points, k, seed: KMeans(k, random_state=seed).fit(points).cluster_centers_,
    "MiniBatchKMeans": lambda points, k, seed: MiniBatchKMeans(k, random_state=seed).fit(points).cluster_centers_,
    "faiss": fit_faiss,
    "faiss, 2,048 points a centre": lambda points, k, seed: fit_faiss(points, k, seed, 2048),
}


def measure(fit, points: np.ndarray, k: int, seeds: int) -> np.ndarray:
    """Mean seconds and mean cost."""
    runs = []
    for seed in range(seeds):
        time.sleep(SETTLING_SECONDS)
        start = time.perf_counter()
        centers = fit(points, k, seed)
        runs.append((time.perf_counter() - start, full_cost(points, centers)))
    return np.mean(runs, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    seeds = parser.parse_args().seeds
    for fit in CONTESTANTS.values():
        for dtype in "float32", "float64":
            fit(load_shapes(20_000, 96).astype(dtype), 2, 0)
    print(f"Seconds, and in brackets the cost over that of scikit-learn's KMeans; means of {seeds} seeds.\n")
    print("| points | dimensions | k | type | " + " | ".join(CONTESTANTS) + " |")
    print("|---:" * (4 + len(CONTESTANTS)) + "|")
    for count, dimensions, k, dtype in PROBLEMS:
        points = load_shapes(count, dimensions).astype(dtype, copy=False)
        results = {name: measure(fit, points, k, seeds) for name, fit in CONTESTANTS.items()}
        cells = [f"{seconds:.3f} ({cost / results['KMeans'][1]:.3f})" for seconds, cost in results.values()]
        print(f"| {count:,} | {dimensions:,} | {k} | {dtype} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
