import math
import pickle

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import silhouette_score
from sklearn.utils.estimator_checks import check_estimator

from wattshed import BatchKMeans, InputError, OnlineKMeans
from wattshed.kmeans import paper


def paper_preset(*arguments, **options):
    return OnlineKMeans(*arguments, preset="paper", **options)


both = pytest.mark.parametrize("kind", [OnlineKMeans, BatchKMeans])
all_three = pytest.mark.parametrize("kind", [OnlineKMeans, BatchKMeans, paper_preset])


@both
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(), on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


@all_three
def test_by_hand(kind):
    model = kind(2).fit([[0, 0], [0, 2], [10, 0], [10, 4]], sample_weight=[1, 1, 3, 1])
    assert model.cluster_centers_[model.labels_].tolist() == [[0, 1], [0, 1], [10, 1], [10, 1]]
    assert model.inertia_ == 14
    assert sorted(model.transform([[0, 1]])[0]) == [0, 10]


@both
@pytest.mark.parametrize("shape", [(40_000, 12), (50, 8640)])
def test_cost_is_no_worse_than_scikit_learns(blobs, cost, slow_distances, kind, shape):
    points = blobs(*shape, groups=12, spread=1.0)
    model = kind(6).fit(points)
    assert model.inertia_ == pytest.approx(cost(points, model.cluster_centers_), rel=1e-6)
    assert model.inertia_ < 1.005 * KMeans(6, random_state=0).fit(points).inertia_
    np.testing.assert_array_equal(model.labels_, slow_distances(points, model.cluster_centers_).argmin(1))


@both
def test_threads_do_not_change_the_result(blobs, monkeypatch, kind):
    points, fits = blobs(140_000, 4, spread=1.0), []
    for threads in "1", "2", "7":
        monkeypatch.setenv("WATTSHED_THREADS", threads)
        model = kind(3) if kind is BatchKMeans else kind(3, block_size=30_000)
        fits.append((model.fit(points).cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_))
    assert fits[0] == fits[1] == fits[2]


def test_sorted_and_offset_points_cost_the_same(blobs, cost):
    points = blobs(60_000, groups=12, spread=1.0)
    plain = OnlineKMeans(4).fit(points).inertia_
    blocks = np.array_split(points[points[:, 0].argsort()], 50)
    assert cost(points, OnlineKMeans(4).fit(iter(blocks)).cluster_centers_) < 1.01 * plain
    assert OnlineKMeans(4).fit(points + np.float32(10_000)).inertia_ < 1.01 * plain


def test_partial_fit_has_centres_after_any_block_and_ends_as_fit_does(blobs):
    blocks, model = np.array_split(blobs(50_000), 6), OnlineKMeans(3)
    with pytest.raises(NotFittedError):
        _ = model.cluster_centers_
    for block in blocks:
        model = pickle.loads(pickle.dumps(model.partial_fit(block)))
        assert model.cluster_centers_.shape == (3, 8)
    np.testing.assert_array_equal(model.cluster_centers_, OnlineKMeans(3).fit(blocks).cluster_centers_)


def test_a_refused_block_leaves_the_model_as_it_was(blobs):
    model = OnlineKMeans(3).fit(blobs(100))
    with pytest.raises(InputError, match="NaN"):
        model.partial_fit(np.full((5, 8), np.nan))
    assert model.partial_fit(blobs(10)).summary_.weights.sum() == 110
    assert not hasattr(model, "labels_")
    with pytest.raises(InputError, match="parameters have changed"):
        model.set_params(n_clusters=4).partial_fit(blobs(10))


@both
def test_blocks_have_labels_only_if_they_can_be_read_twice(blobs, cost, kind):
    points, weights = blobs(600), np.arange(600.0)
    blocks = np.split(points, [0, 1, 250])
    model = kind(3).fit(blocks, sample_weight=weights)
    np.testing.assert_array_equal(model.labels_, model.predict(points))
    assert model.inertia_ == pytest.approx(cost(points, model.cluster_centers_, weights))
    assert not hasattr(model.fit(iter(blocks)), "labels_")
    for wrong in weights[1:], np.ones(601):
        with pytest.raises(InputError, match="one per point"):
            model.fit(blocks, sample_weight=wrong)


@both
def test_a_reader_may_reuse_its_buffer(blobs, kind):
    blocks, buffer = np.split(blobs(600), 3), np.empty((200, 8), np.float32)

    def read():
        for block in blocks:
            buffer[:] = block
            yield buffer

    np.testing.assert_array_equal(kind(3).fit(read()).cluster_centers_, kind(3).fit(blocks).cluster_centers_)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_memory_maps(blobs, tmp_path, dtype):
    points = (10 * blobs(30_000)).astype(dtype)
    np.save(tmp_path / "points.npy", points)
    model = OnlineKMeans(5).fit(np.load(tmp_path / "points.npy", mmap_mode="r"))
    np.testing.assert_array_equal(model.labels_, OnlineKMeans(5).fit(points).labels_)


@all_three
@pytest.mark.parametrize("count", [12, 30_000])
def test_fewer_distinct_points_than_clusters(kind, count):
    points = np.tile(np.float32([[0.1, 0.7], [0.3, 0.2]]), (count // 2, 1))
    points[-1] = 0.9
    with pytest.warns(ConvergenceWarning, match="only 3 distinct"):
        model = kind(5).fit(points)
    assert model.cluster_centers_.shape == (5, 2)
    np.testing.assert_array_equal(model.cluster_centers_[model.labels_], points)


@all_three
@pytest.mark.parametrize("count", [50, 30_000])
def test_nan_is_refused_even_at_zero_weight(blobs, kind, count):
    points = blobs(count)
    points[0, 0] = np.nan
    for weights in None, np.arange(count):
        with pytest.raises(InputError, match="NaN"):
            kind(2).fit(points, sample_weight=weights)


@pytest.mark.parametrize(
    "options",
    [{"n_clusters": 0}, {"n_clusters": 21}, {"outlier_fraction": 0.5}, {"preset": "best"}, {"block_size": 0}],
    ids=str,
)
def test_bad_parameters_are_named(blobs, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        OnlineKMeans(**options).fit(blobs(20))


@both
@pytest.mark.parametrize("together", [False, True])
def test_outliers_are_ignored(blobs, cost, kind, together):
    clean, rng = blobs(40_000), np.random.default_rng(0)
    poisoned = np.vstack([clean, rng.lognormal(5, 1.5, (400, 8)).astype(np.float32)])
    order = np.arange(len(poisoned)) if together else rng.permutation(len(poisoned))
    model = kind(5, outlier_fraction=0.02).fit(poisoned[order])
    assert cost(clean, model.cluster_centers_) < 1.005 * kind(5).fit(clean).inertia_
    assert (~model.inlier_mask_).sum() == 808
    assert not model.inlier_mask_[order >= len(clean)].any()
    assert cost(clean, kind(5).fit(poisoned).cluster_centers_) > 2 * model.inertia_


def test_a_final_stage_is_not_shown_the_outliers(blobs):
    points = np.vstack([blobs(990), 1e4 * blobs(10)])
    assert np.abs(paper_preset(5, outlier_fraction=0.02).fit(points).cluster_centers_).max() < 20


def test_choosing_k_reads_the_points_once(blobs):
    points = blobs(900, 30, groups=7, dtype=np.float64)
    model = OnlineKMeans(5, choose_k=True).fit(iter(np.split(points, 3)))
    assert list(model.silhouettes_) == [5, 6, 7, 8, 9]
    assert len(model.cluster_centers_) == 7
    assert model.silhouettes_[7].value == pytest.approx(silhouette_score(points, model.predict(points)))


def test_batch_keeps_all_its_centres(blobs, cost):
    points = blobs(4000)
    model = BatchKMeans(5, n_init="paper").fit(points)
    assert 20 <= len(model.summary_centers_) <= 5 * math.ceil(3 * math.log(5))
    assert model.summary_weights_.sum() == 4000
    assert cost(points, model.summary_centers_) < model.inertia_


def test_the_paper_preset_uses_the_papers_block_size_and_repeats(blobs, monkeypatch):
    sizes, seeding = [], paper.kmeans_sharp
    monkeypatch.setattr(paper, "kmeans_sharp", lambda rows, *rest: sizes.append(len(rows)) or seeding(rows, *rest))
    model = paper_preset(4).fit(blobs(400))
    assert sizes == [40] * 10 * 18  # √(400 * 4) points in each of 10 blocks, and 3 ln 400 = 17.97
    assert model.summary_.weights.sum() == 400


def test_both_stages_can_be_replaced():
    def block_mean(points, weights, k, rng):
        return [np.average(points, 0, weights)]

    def heaviest(points, weights, k, rng):
        return points[np.argsort(-weights)[:k]]

    model = OnlineKMeans(2, block_size=2, block_stage=block_mean, final_stage=heaviest, max_refinements=0)
    model.fit([[0], [2], [10], [12], [20], [22]], sample_weight=[2, 2, 1, 1, 3, 3])
    assert model.summary_.weights.tolist() == [4, 2, 6]
    assert model.cluster_centers_.tolist() == [[21], [1]]
    with pytest.raises(InputError, match="final_stage must return"):
        model.set_params(final_stage=lambda *_: [1, 2]).fit([[0], [1], [2]])


@both
def test_certificate(blobs, kind):
    points = blobs(2000, 40)
    model = kind(5).fit(points)
    certificate = model.certify(iter(np.split(points, 4)))
    assert certificate.cost == pytest.approx(model.inertia_)
    assert certificate.lower_bound < certificate.cost
    assert 1 < certificate.ratio < 1.15
