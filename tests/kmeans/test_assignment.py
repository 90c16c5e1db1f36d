import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvmlite import binding

from wattshed import InputError
from wattshed.kmeans import inliers, nearest
from wattshed.kmeans.assignment import assign, sum_by, sum_residuals, trim, weights_or_ones

FLOAT_TYPES = [np.float32, np.float64]


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@given(count=st.integers(1, 150), dimensions=st.integers(1, 70), k=st.integers(1, 30), seed=st.integers(0, 99))
def test_kernel_equals_its_slow_twin(slow_distances, dtype, count, dimensions, k, seed):
    rng = np.random.default_rng(seed)
    points, centers = (rng.normal(size=(rows, dimensions)).astype(dtype) for rows in (count, k))
    weights = weights_or_ones(rng.random(count), count)
    expected = slow_distances(points, centers)
    members = (expected.argmin(1) == np.arange(k)[:, None]) * weights
    residuals = members @ points - members.sum(1)[:, None] * centers

    result = assign(points, weights, centers)

    np.testing.assert_array_equal(result.labels, expected.argmin(1))
    np.testing.assert_allclose(result.squared_distances, expected.min(1), rtol=1e-5)
    np.testing.assert_allclose(result.masses, members.sum(1))
    np.testing.assert_allclose(result.residuals, residuals, atol=1e-4)
    np.testing.assert_allclose(sum_residuals(points, weights, result.labels, centers), residuals, atol=1e-4)
    np.testing.assert_array_equal(sum_by(result.labels, weights), np.bincount(result.labels, weights))


@pytest.mark.parametrize("shape", [(50, 8640), (70_000, 3)])
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_wide_and_long_inputs(blobs, slow_distances, shape, dtype):
    points = blobs(*shape, dtype=dtype)
    labels, distances = nearest(points, points[:7])
    expected = slow_distances(points, points[:7])
    np.testing.assert_array_equal(labels, expected.argmin(1))
    np.testing.assert_allclose(distances, expected.min(1), rtol=1e-5)


def test_fine_structure_survives_far_from_the_origin(blobs, slow_distances):
    near = blobs(300, 40, spread=0.3)
    points = np.vstack([near + 1e4, near - 1e4, near]).astype(np.float32)
    centers = points[::50]
    np.testing.assert_array_equal(nearest(points, centers)[0], slow_distances(points, centers).argmin(1))


def test_a_tie_goes_to_the_first_centre():
    labels, distances = nearest(np.array([[0.0], [3.0]]), np.array([[9.0], [1.0], [-1.0], [3.0], [3.0]]))
    assert labels.tolist() == [1, 3]
    assert distances.tolist() == [1, 0]


def test_any_memory_layout(blobs):
    points = blobs(200, 20)
    for view in np.asfortranarray(points), np.repeat(points, 2, axis=1)[:, ::2]:
        np.testing.assert_array_equal(nearest(view, view[:5])[0], nearest(points, points[:5])[0])


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e30, "overflow float32")])
def test_values_that_cannot_be_measured_are_refused(blobs, value, message):
    points = blobs(100, 20)
    points[77, 19] = value
    with pytest.raises(InputError, match=message):
        nearest(points, points[:3])


def test_centres_of_another_width_are_refused():
    with pytest.raises(InputError, match="do not suit"):
        nearest(np.zeros((4, 3)), np.zeros((2, 5)))


def test_trimming_takes_weight_from_the_far_end():
    distances = np.array([1.0, 9.0, 4.0, 2.0])
    assert trim(distances, np.array([4.0, 1.0, 3.0, 2.0]), 0.2).tolist() == [4, 0, 2, 2]
    assert inliers(distances, 0.4).tolist() == [True, False, True, True]


def test_trimming_reaches_past_many_light_points():
    weights = np.r_[900.0, np.ones(100)]
    assert trim(np.arange(101.0), weights, 0.05).tolist() == [900] + [1] * 50 + [0] * 50


OTHER_PROCESSOR = """
import numpy as np
from wattshed.kmeans.assignment import assign, weights_or_ones
from wattshed.kmeans.vectors import tile_shape
for dimensions in 3, 37:
    points = np.random.default_rng(0).normal(size=(301, dimensions)).astype(np.float32)
    result = assign(points, weights_or_ones(None, 301), points[:13])
    assert (result.labels == ((points[:, None] - points[:13]) ** 2).sum(2).argmin(1)).all()
    assert np.allclose(result.means[5], points[result.labels == 5].mean(0), atol=1e-5)
print(tile_shape().vector_bytes)
"""


@pytest.mark.parametrize(("processor", "vector_bytes"), [("haswell", 32), ("generic", 16)])
def test_narrower_vectors(tmp_path, processor, vector_bytes):
    if processor == "haswell" and not (platform.machine() == "x86_64" and binding.get_host_cpu_features()["avx2"]):
        pytest.skip("this processor lacks AVX2")
    settings = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", OTHER_PROCESSOR]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert run.stdout.split() == [str(vector_bytes)], run.stderr
