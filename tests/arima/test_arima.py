import warnings

import numpy as np
import pytest
from scipy.linalg import toeplitz
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.arima_process import arma_acovf, arma_generate_sample
from statsmodels.tsa.stattools import kpss

from wattshed import InputError
from wattshed.arima import Arima, fit, select
from wattshed.arima.kalman import run_filter
from wattshed.arima.selection import kpss_statistic


def simulate(ar, ma, differences=0, length=600, seed=0):
    noise = np.random.default_rng(seed).standard_normal
    series = arma_generate_sample([1, *(-np.array(ar))], [1, *ma], length, distrvs=noise, burnin=200)
    for _ in range(differences):
        series = series.cumsum()
    return series + 20


def with_gaps(series):
    series = series.copy()
    series[[0, 7, -2]] = series[30:45] = np.nan
    return series


@pytest.mark.parametrize(
    ("ar", "differences", "ma", "gaps"),
    [
        ([], 0, [], False),
        ([0.7], 0, [], False),
        ([], 0, [0.5, 0.3], False),
        ([0.6, -0.3], 0, [0.4], True),
        ([], 1, [-0.4], False),
        ([0.6, -0.2], 1, [0.4, 0.3], False),
        ([0.5], 2, [], False),
    ],
)
def test_agrees_with_statsmodels(ar, differences, ma, gaps):
    series, order = simulate(ar, ma, differences), (len(ar), differences, len(ma))
    series = with_gaps(series) if gaps else series
    ours, theirs = fit(series, order, tolerance=1e-7), ARIMA(series, order=order).fit()

    assert ours.log_likelihood == pytest.approx(theirs.llf, abs=0.01)
    assert ours.ar == pytest.approx(theirs.arparams, abs=0.005)
    assert ours.ma == pytest.approx(theirs.maparams, abs=0.005)
    assert ours.variance == pytest.approx(theirs.params[-1], rel=0.001)
    assert ours.forecast(series, 24) == pytest.approx(theirs.forecast(24), abs=0.02)


def test_filter_equals_conditioning_on_the_whole_covariance_matrix():
    ar, ma = np.array([0.6, -0.3]), np.array([0.4, 0.2, -0.1])
    series = with_gaps(simulate(ar, ma, length=120))
    seen = ~np.isnan(series)
    root = np.linalg.cholesky(toeplitz(arma_acovf([1, *-ar], [1, *ma], len(series)))[np.ix_(seen, seen)])

    errors, log_variance, _ = run_filter(series, ar[None], ma[None], np.array([20.0]))

    assert errors[0, seen] == pytest.approx(np.linalg.solve(root, series[seen] - 20))
    assert log_variance[0] == pytest.approx(2 * np.log(root.diagonal()).sum())


def test_forecast_worked_by_hand():
    model = Arima(np.array([0.5]), 1, np.zeros(0), mean=0.0, variance=1.0, log_likelihood=0.0)
    assert model.forecast(np.array([0.0, 1, 2, 10]), 3) == pytest.approx([14, 16, 17])


@pytest.mark.parametrize("order", [(2, 0, 1), (1, 1, 1)])
def test_rolling_forecasts_see_nothing_after_their_origin(order):
    series = with_gaps(simulate([0.5], [0.3], order[1], length=200))
    model, origins = fit(series, order), np.array([20, 40, 150, 200])
    one_by_one = np.array([model.forecast(series[:origin], 6) for origin in origins])
    assert model.forecast_from(series, origins, 6) == pytest.approx(one_by_one)


@pytest.mark.parametrize(
    ("ar", "differences", "ma"), [([], 0, []), ([0.6, -0.4], 0, []), ([], 0, [0.7]), ([0.6], 1, [0.5]), ([], 2, [])]
)
def test_selection_finds_the_true_order(ar, differences, ma):
    found = [select(simulate(ar, ma, differences, 1500, seed)).order for seed in range(10)]
    assert found.count((len(ar), differences, len(ma))) >= 8


def test_kpss_agrees_with_statsmodels():
    series = simulate([0.8], [])
    with warnings.catch_warnings(action="ignore"):
        expected = kpss(series, nlags=9)[0]
    assert kpss_statistic(series, 9) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("series", "expected"),
    [
        (np.zeros(50), [0, 0]),
        (np.full(50, 0.1), [0.1, 0.1]),
        (np.arange(200.0), [200, 201]),
        (np.tile([1.0, -1.0], 50), [1, -1]),
    ],
)
def test_series_without_noise_are_continued(series, expected):
    assert select(series).forecast(series, 2) == pytest.approx(expected, abs=0.01)


def test_units_do_not_matter():
    series = simulate([0.6], [0.3])
    assert fit(series * 1e9, (1, 0, 1)).ar == pytest.approx(fit(series * 1e-9, (1, 0, 1)).ar, abs=1e-6)


@pytest.mark.parametrize(
    ("series", "order", "message"),
    [
        (np.arange(8.0), (2, 1, 2), "at least 12 values"),
        (np.ones((20, 2)), (1, 0, 0), "one-dimensional"),
        (np.full(20, np.inf), (1, 0, 0), "finite"),
        (np.arange(20.0), (-1, 0, 0), "whole numbers"),
    ],
)
def test_bad_input_is_named(series, order, message):
    with pytest.raises(InputError, match=message):
        fit(series, order)
