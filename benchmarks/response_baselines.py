"""Each baseline's error on real fleets, in made-up events whose true baseline is the load as it was read.

Eight three-hour events fall on alternate weekdays at the end of a period of up to ten weeks: in the morning, at noon
or in the evening. Nothing is shed, so every reduction found is an error, and bounds should hold zero nine times in ten.
"""

import argparse
import logging
from datetime import datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

import wattshed

# Each fleet's zone, and how many days before its end each period ends.
FLEETS = {
    "swiss": ("Europe/Zurich", (0, 8)),
    "london": ("Europe/London", (30, 130, 230, 330)),
    "cambridge": ("Europe/London", (40, 300, 560, 820)),
    "quebec": ("America/Toronto", (0, 230, 410, 580)),
}
METHODS = {
    "regression": ("regression", True),
    "without weather": ("regression", False),
    **{rule: (rule, False) for rule in ("10-in-10", "high-4-of-5", "high-5-of-10")},
}
HOURS = (7, 12, 17)


def made_up_events(readings, tz, hour):
    days = readings["timestamp"].dt.convert_time_zone(tz).dt.date().unique().sort()[1:-1]
    weekdays = [day for day in days if day.weekday() < 5][-16::2]
    starts = pl.Series("start", [datetime.combine(day, time(hour), ZoneInfo(tz)) for day in weekdays])
    return starts.to_frame().with_columns(end=pl.col("start") + timedelta(hours=3))


def score(result):
    total = result.baseline.filter("counted").group_by("timestamp").agg(pl.col("kwh", "baseline_kwh").sum())
    error, portfolio = total["baseline_kwh"] - total["kwh"], result.portfolio
    holds_zero = ((pl.col("reduction_kwh_low") <= 0) & (pl.col("reduction_kwh_high") >= 0)).mean()
    return {
        "rrmse": (error**2).mean() ** 0.5 / total["kwh"].mean(),
        "bias": error.mean() / total["kwh"].mean(),
        "meter": result.savings.filter(status="ok").select(holds_zero).item(),
        "event": result.event_totals.select(holds_zero).item(),
        "total": portfolio.delivered_kwh_low is not None
        and portfolio.delivered_kwh_low <= 0 <= portfolio.delivered_kwh_high,
    }


def scores(data):
    for fleet, (tz, ends) in FLEETS.items():
        everything = pl.read_parquet(data / "fleets" / f"{fleet}.parquet")
        weather = pl.read_parquet(data / "fleets" / f"{fleet}_weather.parquet")
        for days in ends:
            end = everything["timestamp"].max() - timedelta(days)
            readings = everything.filter(pl.col("timestamp").is_between(end - timedelta(70), end))
            for hour in HOURS:
                events = made_up_events(readings, tz, hour)
                for name, (method, weighs) in METHODS.items():
                    result = wattshed.settle(
                        readings, events, method=method, weather=weather if weighs else None, tz=tz
                    )
                    yield {"fleet": fleet, "method": name, **score(result)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="A folder with fleets/NAME.parquet and their weather.")
    logging.getLogger("wattshed").setLevel(logging.ERROR)
    table = pl.DataFrame(scores(parser.parse_args().data))
    print(f"| Baseline | {' | '.join(FLEETS)} | Against 10-in-10 | Bias | Bounds hold: meter | event | total |")
    print("|---|" + "--:|" * (len(FLEETS) + 5))
    rrmse = {
        name: np.array([table.filter(method=name, fleet=fleet)["rrmse"].log().mean() for fleet in FLEETS])
        for name in METHODS
    }
    for name in METHODS:
        bias, *held = table.filter(method=name).select("bias", "meter", "event", "total").mean().row(0)
        cells = [f"{error:.1%}" for error in np.exp(rrmse[name])]
        cells += [f"{np.exp(np.mean(rrmse[name] - rrmse['10-in-10'])):.2f}", f"{bias:+.1%}"]
        print(f"| {name} | {' | '.join(cells + [f'{share:.0%}' for share in held])} |")


if __name__ == "__main__":
    main()
