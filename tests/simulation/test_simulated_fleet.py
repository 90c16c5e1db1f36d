import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import wattshed
from wattshed.simulation import fleet as fleet_module


@pytest.fixture(scope="module")
def fleet():
    return wattshed.simulate("fleet", meters=200, days=28, minutes=60)


def test_habits_show_in_the_readings(fleet):
    sound = fleet.readings.join(fleet.truth_meters.filter(pl.col("fault").is_null()), "meter_id")
    by_hour = sound.group_by("habit", hour=pl.col("timestamp").dt.hour()).agg(pl.col("kwh", "export_kwh").mean())
    peaks = dict(by_hour.group_by("habit").agg(pl.col("hour").sort_by("kwh").last()).rows())
    assert peaks["night storage heating"] < 3 < 8 < peaks["small business"] < 17 < peaks["evening peak"]
    assert set(by_hour.filter(pl.col("export_kwh") > 0)["habit"]) == {"solar"}


def test_the_truth_is_what_the_events_changed(fleet):
    [block] = fleet_module.simulate_blocks(fleet.world, fleet.meters)
    called = block.meters["enrolled"].to_numpy()
    assert not block.shed_kwh[~called].any()
    shed_kwh = block.shed_kwh[called][:, fleet.world.events[1].intervals].sum(1)
    truth = fleet.truth_responses.filter(event_id="2")
    np.testing.assert_allclose(truth["reduction_kwh"], shed_kwh, atol=1e-3)
    assert truth.filter("opted_out")["reduction_kwh"].abs().sum() == 0 < truth["rebound_kwh"].sum()


def test_the_weather_runs_a_week_further(fleet):
    assert (fleet.weather["timestamp"].max() - fleet.readings["timestamp"].max()).days == 7


def test_streamed_files_equal_the_tables_whatever_the_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(fleet_module, "BLOCK_CELLS", 5000)
    monkeypatch.setenv("WATTSHED_THREADS", "3")
    fleet = wattshed.simulate("fleet", meters=10, days=70, minutes=60, seed=1)
    fleet.save(tmp_path, "parquet")
    monkeypatch.setenv("WATTSHED_THREADS", "1")
    in_utc = fleet.readings.with_columns(pl.col("timestamp").dt.convert_time_zone("UTC"))
    assert_frame_equal(pl.read_parquet(tmp_path / "readings.parquet"), in_utc)
    assert_frame_equal(pl.read_parquet(tmp_path / "truth_responses.parquet"), fleet.truth_responses)
    assert not fleet.readings.equals(wattshed.simulate("fleet", meters=10, days=70, minutes=60).readings)


def test_the_smallest_fleet(command, tmp_path):
    assert command("simulate", "fleet", "--meters", 1, "--days", 1, "--out", tmp_path).status == 0
    assert len(pl.read_csv(tmp_path / "readings.csv")) == 48


def test_a_home_comes_with_and_without_sub_meters(command, tmp_path):
    assert command("simulate", "home", "--days", 1, "--step-s", 60, "--out", tmp_path).status == 0
    home, mains = pl.read_csv(tmp_path / "home.csv"), pl.read_csv(tmp_path / "mains.csv")
    assert "fridge" in home
    assert_frame_equal(mains, home.select("timestamp", "mains", "mains_reactive"))


@pytest.mark.parametrize("option", [("--meters", 0), ("--minutes", 7), ("--events", 99), ("--tz", "Mars")])
def test_bad_options_are_refused(command, tmp_path, option):
    run = command("simulate", "fleet", *option, "--out", tmp_path)
    assert run.status == 2
    assert option[0] in run.err
