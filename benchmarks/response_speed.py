"""Wall time and peak memory of `plan` and `settle`, through the command line, on a simulated hourly fleet."""

import argparse
import tempfile
from pathlib import Path

from measuring import TZ, WATTSHED, measure, simulate_fleet

FEW_METERS = 250


def run_jobs(folder, meters, days):
    fleet = simulate_fleet(folder / f"fleet-{meters}", meters, days, 60)
    tables = [
        word for name in ("events", "participants", "weather") for word in (f"--{name}", fleet / f"{name}.parquet")
    ]
    common = fleet / "readings.parquet", *tables, "--tz", TZ, "--quiet", "--out", folder / "out"
    return {
        "`plan` at the peak, with segmenting": measure(WATTSHED, "plan", *common, "--target-kw", meters / 20),
        "`settle`, regression": measure(WATTSHED, "settle", *common),
        "`settle`, 10-in-10": measure(WATTSHED, "settle", *common, "--method", "10-in-10"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meters", type=int, default=100_000)
    parser.add_argument("--days", type=int, default=31)
    arguments = parser.parse_args()
    meters, days = arguments.meters, arguments.days
    with tempfile.TemporaryDirectory() as folder:
        run_jobs(Path(folder), FEW_METERS, days)  # compiles
        few, many = (run_jobs(Path(folder), count, days) for count in (FEW_METERS, meters))
    print(f"| {days} days, hourly | {FEW_METERS} meters | {meters:,} meters | Peak memory |\n|---|--:|--:|--:|")
    for job, (seconds, peak_gb) in many.items():
        print(f"| {job} | {few[job][0]:.1f} s | {seconds:.1f} s | {peak_gb:.2f} GB |")


if __name__ == "__main__":
    main()
