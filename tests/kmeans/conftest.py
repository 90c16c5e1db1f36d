import numpy as np
import pytest


@pytest.fixture(scope="session")
def blobs():
    """Makes points in `groups` groups of unit spread, whose centres are `spread` apart in each dimension."""

    def make(count, dimensions=8, groups=5, spread=4.0, seed=0, dtype=np.float32):
        rng = np.random.default_rng(seed)
        centers = rng.normal(0, spread, (groups, dimensions))
        return (centers[rng.integers(groups, size=count)] + rng.normal(size=(count, dimensions))).astype(dtype)

    return make


@pytest.fixture(scope="session")
def slow_distances():
    """The squared distance from each point to each centre, the obvious way."""

    def distances(points, centers):
        return np.stack([((points.astype(float) - center) ** 2).sum(1) for center in centers.astype(float)], axis=1)

    return distances


@pytest.fixture(scope="session")
def cost(slow_distances):
    return lambda points, centers, weights=1.0: float((slow_distances(points, centers).min(1) * weights).sum())
