"""Fleets far larger than memory: time, peak memory and scratch disk, beside a bare polars scan. Needs Linux."""

import argparse
import shutil
import sys
import tempfile
import threading
from pathlib import Path

from measuring import TZ, WATTSHED, measure, simulate_fleet

SCAN = """
import sys, polars as pl
pl.scan_parquet(sys.argv[1]).group_by("meter_id").agg(pl.sum("kwh"), pl.max("timestamp")).collect(engine="streaming")
"""
BY_DAY = """
import sys, pathlib, polars as pl
readings, folder = pl.read_parquet(sys.argv[1]), pathlib.Path(sys.argv[2])
folder.mkdir()
for (day,), rows in readings.group_by(pl.col("timestamp").dt.date()):
    rows.sort("timestamp", "meter_id").write_parquet(folder / f"{day}.parquet")
"""


def daily_exports(folder: Path, meters: int) -> Path:
    """Two weeks at 15 minutes, a file a day in time order, as a head-end system delivers them."""
    measure(sys.executable, "-c", BY_DAY, simulate_fleet(folder, meters, 14, 15) / "readings.parquet", folder / "days")
    return folder / "days"


def measure_with_disk(*command: object) -> tuple[float, float, float]:
    """Seconds, peak GB of memory, and peak GB of disk: scratch files have no names, so the free space is watched."""
    free_bytes, done = [shutil.disk_usage(tempfile.gettempdir()).free], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            free_bytes.append(shutil.disk_usage(tempfile.gettempdir()).free)

    threading.Thread(target=watch, daemon=True).start()
    seconds, peak_gb = measure(*command)
    done.set()
    return seconds, peak_gb, (free_bytes[0] - min(free_bytes)) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--billion", action="store_true", help="a million hourly meters for six weeks; needs 40 GB")
    billion = parser.parse_args().billion
    print("| Job | Readings | `--memory` | Seconds | Over a scan | Peak GB | Disk GB |\n|---|--:|--:|--:|--:|--:|--:|")
    for meters in [1_000_000] if billion else [7_500, 75_000]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            if billion:
                source, memory = simulate_fleet(folder, meters, 42, 60) / "readings.parquet", "2GB"
                past = "--events", folder / "events.parquet", "--weather", folder / "weather.parquet"
                jobs = {"analyze": (), "plan": (*past, "--target-kw", 50_000), "settle": past}
            else:
                source, memory, jobs = daily_exports(folder, meters), "1GB", {"segment": ()}
            readings = meters * (42 * 24 if billion else 14 * 96)
            scan_s = min(measure(sys.executable, "-c", SCAN, source)[0] for _ in range(1 if billion else 2))
            for job, options in jobs.items():
                common = "--tz", TZ, "--memory", memory, "--format", "parquet", "--quiet", "--out", folder / job
                runs = [measure_with_disk(WATTSHED, job, source, *options, *common) for _ in range(1 if billion else 2)]
                seconds, peak_gb, disk_gb = min(runs)
                figures = f"{seconds:.1f} | {seconds / scan_s:.1f}x | {peak_gb:.2f} | {disk_gb:.1f}"
                print(f"| `{job}` | {readings / 1e6:,.0f} million | {memory} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
