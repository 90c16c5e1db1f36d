"""`wattshed disaggregate` on a month of a fleet's readings, from Parquet to tables and report: time and peak memory.

Real homes switch far more often than simulated ones, and so take longer. `--data` adds copies of the Swiss homes.
"""

import argparse
import tempfile
from pathlib import Path

import polars as pl
from measuring import TZ, WATTSHED, measure

DAYS = 30


def simulate(folder: Path, meters: int, minutes: int) -> tuple[Path, Path, str]:
    size = "--meters", meters, "--days", DAYS, "--minutes", minutes
    measure(WATTSHED, "simulate", "fleet", *size, "--tz", TZ, "--format", "parquet", "--quiet", "--out", folder)
    return folder / "readings.parquet", folder / "weather.parquet", TZ


def copy_swiss(data: Path, path: Path, meters: int) -> tuple[Path, Path, str]:
    stamp, meter = pl.col("timestamp"), pl.col("meter_id").cast(pl.String)
    month = pl.read_parquet(data / "fleets/swiss.parquet").filter(stamp < stamp.min() + pl.duration(days=DAYS))
    ids = month["meter_id"].unique().sort()
    copies = [
        month.lazy().filter(pl.col("meter_id").is_in(ids[: meters - first].implode())).with_columns(meter + f"-{first}")
        for first in range(0, meters, len(ids))
    ]
    pl.concat(copies).sink_parquet(path)
    return path, data / "fleets/swiss_weather.parquet", "Europe/Zurich"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meters", type=int, default=10_000)
    parser.add_argument("--data", type=Path, help="A folder that holds fleets/swiss.parquet and its weather.")
    arguments = parser.parse_args()
    meters = arguments.meters

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def run(readings: Path, weather: Path, tz: str) -> tuple[float, float]:
            options = "--weather", weather, "--tz", tz, "--quiet", "--out", folder / "out"
            return measure(WATTSHED, "disaggregate", readings, *options)

        cases = {"100 simulated meters, 30 minutes": simulate(folder / "small", 100, 30)}
        run(*cases["100 simulated meters, 30 minutes"])  # so that compiling is not timed
        cases[f"{meters:,} simulated meters, 15 minutes"] = simulate(folder / "large", meters, 15)
        if arguments.data:
            swiss = copy_swiss(arguments.data, folder / "swiss.parquet", meters)
            cases[f"{meters:,} copies of Swiss homes, 15 minutes"] = swiss
        print(f"| `disaggregate --weather`, {DAYS} days | seconds | peak GB |\n|---|---:|---:|")
        for name, case in cases.items():
            seconds, peak_gb = run(*case)
            print(f"| {name} | {seconds:.1f} | {peak_gb:.2f} |")


if __name__ == "__main__":
    main()
