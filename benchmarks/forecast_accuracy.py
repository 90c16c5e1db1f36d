"""Backtests on real fleets, each split in five by size: the error of the segments together, and band coverage."""

import argparse
import logging
from pathlib import Path

import polars as pl
from forecast_data import ZONES, fleet_by_size

import wattshed

# Each fleet's last weeks, and where it has one, another season.
PERIODS = [
    ("swiss", 0),
    ("london", 0),
    ("london", 215),
    ("cambridge", 0),
    ("cambridge", 420),
    ("quebec", 0),
    ("quebec", 560),
]


def pooled(result, readings: pl.DataFrame, labels: pl.DataFrame, method: str, score: str = "wape") -> str:
    """The segments' score: WAPE weighted by their energy in the period tested, coverage by their intervals."""
    tested = readings.filter(pl.col("timestamp").dt.epoch("s") >= result.replay.grid.start_s).join(labels, "meter_id")
    energy = tested.group_by(series=pl.col("segment").cast(pl.String)).agg(pl.col("kwh").cast(pl.Float64).sum())
    rows = result.scores.filter(horizon="all", method=method).join(energy, "series")
    weights = rows["kwh" if score == "wape" else "points"]
    return f"{(rows[score] * weights).sum() / weights.sum():.1%}"


def row(data: Path, fleet: str, days_back: int) -> list[str]:
    readings, labels = fleet_by_size(data, fleet, days_back)
    events = data / "fleets" / "quebec_events.csv" if fleet == "quebec" else None

    def backtest(**settings):
        return wattshed.backtest(readings, labels, tz=ZONES[fleet], events=events, **settings)

    day, week, plain = backtest(), backtest(horizon="7d"), backtest(forecaster="arima")
    weather = backtest(weather=data / "fleets" / f"{fleet}_weather.parquet")
    scores = [
        (day, "same time yesterday"),
        (day, "same time last week"),
        (plain, "arima"),
        (day, "like-days"),
        (day, "like-days", "coverage"),
        (weather, "like-days"),
        (week, "like-days"),
        (week, "like-days", "coverage"),
    ]
    return [
        f"{fleet}, {day.replay.grid.time_at(0):%b %Y}",
        *(pooled(result, readings, labels, *rest) for result, *rest in scores),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="Folder that holds fleets/NAME.parquet.")
    data = parser.parse_args().data
    logging.getLogger("wattshed").setLevel(logging.ERROR)
    print("| fleet | yesterday | last week | plain ARIMA | **default** | in band | with weather | 7 days | in band |")
    print("|---|" + "---:|" * 8)
    for fleet, days_back in PERIODS:
        print(f"| {' | '.join(row(data, fleet, days_back))} |", flush=True)


if __name__ == "__main__":
    main()
