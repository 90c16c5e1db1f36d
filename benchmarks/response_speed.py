"""Wall time and peak memory of `plan` and `settle`, through the command line, on a simulated hourly fleet."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WATTSHED = Path(sys.executable).with_name("wattshed")


def timed(*arguments):
    """Seconds, and the peak in MB."""
    began = time.perf_counter()
    process = subprocess.Popen([WATTSHED, *map(str, arguments), "--quiet"], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"wattshed {arguments[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure(folder, meters, days):
    fleet = folder / f"fleet-{meters}"
    common = "--tz", "Europe/London", "--format", "parquet"
    timed("simulate", "fleet", "--meters", meters, "--days", days, "--minutes", 60, *common, "--out", fleet)
    read = fleet / "readings.parquet", "--weather", fleet / "weather.parquet", *common, "--out", folder / "out"
    past = "--events", fleet / "events.parquet"
    return {
        "`plan` at the peak, from past events, with segmenting": timed(
            "plan", *read, *past, "--target-kw", meters / 20
        ),
        "`settle`, regression, every meter called": timed("settle", *read, *past),
        "`settle`, 10-in-10, every meter called": timed("settle", *read, *past, "--method", "10-in-10"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meters", type=int, default=100_000)
    parser.add_argument("--days", type=int, default=31)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), 250, arguments.days)  # compiles
        small, large = (measure(Path(folder), meters, arguments.days) for meters in (250, arguments.meters))
    print(
        f"| {arguments.days} days, hourly | 250 meters | {arguments.meters:,} meters | Peak memory |\n|---|--:|--:|--:|"
    )
    for job, (seconds, peak_mb) in large.items():
        print(f"| {job} | {small[job][0]:.1f} s | {seconds:.1f} s | {peak_mb:,.0f} MB |")


if __name__ == "__main__":
    main()
