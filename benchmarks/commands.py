"""Every command at three sizes, each ten times the last, from CSV, Parquet and frames; and start-up."""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import TZ, WATTSHED, measure, simulate_fleet

METERS, HOME_DAYS = (100, 1_000, 10_000), (3, 30, 300)
FLEET_DAYS, MINUTES = 42, 30


def fleet_jobs(folder: Path, format: str) -> dict[str, tuple[str, Path, dict[str, object]]]:
    """Each job's function, input and arguments. `segment` comes before the jobs that use its results."""
    readings, weather, events = (folder / f"{name}.{format}" for name in ("readings", "weather", "events"))
    saved = folder / "segment"
    arguments: dict[str, dict[str, object]] = {
        "check": {},
        "convert": {"out": folder / "converted.parquet"},
        "segment": {},
        "analyze": {},
        "assign": {"model": saved},
        "update": {"model": saved},
        "forecast": {"segments": saved, "weather": weather},
        "backtest": {"segments": saved},
        "plan": {"target_kw": 5, "events": events, "weather": weather},
        "settle": {"events": events, "weather": weather},
        "disaggregate": {"weather": weather, "segments": saved},
    }
    return {f"`{name}`": (name, readings, given | {"tz": TZ}) for name, given in arguments.items()}


def home_jobs(folder: Path, format: str) -> dict[str, tuple[str, Path, dict[str, object]]]:
    home, mains = folder / f"home.{format}", folder / f"mains.{format}"
    return {
        "`learn`": ("learn", home, {}),
        "`disaggregate --model`": ("disaggregate", mains, {"model": folder / "learn"}),
        "`disaggregate`, discovering": ("disaggregate", mains, {}),
    }


def command_seconds(function: str, source: Path, arguments: dict[str, object], format: str) -> float:
    if function != "check":
        arguments = {"out": source.with_name(function)} | arguments
    if function not in ("check", "convert", "learn"):
        arguments = arguments | {"format": format}
    options = [word for name, value in arguments.items() for word in (f"--{name.replace('_', '-')}", value)]
    return measure(WATTSHED, function, source, *options, "--quiet")[0]


def frame_seconds(jobs: list[tuple[str, str, dict[str, object]]]) -> None:
    """In a warm process, on a polars frame. Prints the seconds of each job."""
    import polars as pl

    import wattshed

    logging.disable()
    for function, source, arguments in jobs:
        frame, times = pl.read_parquet(source), []
        while len(times) < 2 and sum(times) < 3:  # a quick job runs again, as its first call loads its modules
            start = time.perf_counter()
            getattr(wattshed, function)(frame, **arguments).summary()
            times.append(time.perf_counter() - start)
        print(times[-1])


def print_table(title: str, sizes: tuple[int, ...], make, jobs_of) -> None:
    cells: dict[str, list[str]] = {}
    for size in sizes:
        seconds: dict[str, list[float]] = {}
        with tempfile.TemporaryDirectory() as scratch:
            for format in "csv", "parquet":
                jobs = jobs_of(make(Path(scratch, format), size, format), format)
                for name, job in jobs.items():
                    seconds.setdefault(name, []).append(command_seconds(*job, format))
            child = [sys.executable, __file__, "--frames", json.dumps(list(jobs.values()), default=str)]
            in_python = subprocess.run(child, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
        for name, frame_s in zip(jobs, in_python, strict=True):
            cells.setdefault(name, []).append(
                " / ".join(f"{s:.{1 + (s < 0.095)}f}" for s in [*seconds[name], float(frame_s)])
            )
    print(f"| {title} | " + " | ".join(f"{size:,}" for size in sizes) + " |\n|---|" + "--:|" * len(sizes))
    print("".join(f"| {name} | {' | '.join(row)} |\n" for name, row in cells.items()))


def simulate_home(folder: Path, days: int, format: str) -> Path:
    measure(WATTSHED, "simulate", "home", "--days", days, "--format", format, "--quiet", "--out", folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=json.loads, help=argparse.SUPPRESS)
    if jobs := parser.parse_args().frames:
        frame_seconds(jobs)
        return
    with tempfile.TemporaryDirectory() as scratch:
        demo = WATTSHED, "demo", "--quiet", "--out", Path(scratch, "demo")
        first_s, again_s = (measure(*demo, NUMBA_CACHE_DIR=str(Path(scratch, "cache")))[0] for _ in range(2))
        measure(*demo)  # fills the usual cache
    help_s = min(measure(WATTSHED, "--help")[0] for _ in range(3))
    print(f"`--help` takes {help_s:.2f} s. The first `demo` takes {first_s:.0f} s, and a later one {again_s:.0f} s.\n")
    print_table(
        f"Meters, {FLEET_DAYS} days at {MINUTES} min",
        METERS,
        lambda folder, meters, format: simulate_fleet(folder, meters, FLEET_DAYS, MINUTES, format),
        fleet_jobs,
    )
    print_table("Days of one home at 10 s", HOME_DAYS, simulate_home, home_jobs)


if __name__ == "__main__":
    main()
