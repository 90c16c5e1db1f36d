"""Time and peak memory of `wattshed disaggregate` with no model, from Parquet to its results, on simulated homes."""

import argparse
import tempfile
from pathlib import Path

from measuring import WATTSHED, measure

# Days, and seconds between readings. The first also does any compiling, and is run twice.
SIZES = [(7, 10), (28, 60), (28, 1)]
YEAR = (365, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--year", action="store_true", help="add a year at 1 Hz, which takes some GB to simulate")
    sizes = SIZES + [YEAR] * parser.parse_args().year
    print("| mains | readings | seconds | peak GB |\n|---|--:|--:|--:|")
    for days, step_s in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            home, output = Path(scratch), ("--format", "parquet", "--quiet", "--out")
            measure(WATTSHED, "simulate", "home", "--days", days, "--step-s", step_s, *output, home)
            command = WATTSHED, "disaggregate", home / "mains.parquet", *output
            if (days, step_s) == sizes[0]:
                measure(*command, home / "warm")
            seconds, peak_gb = measure(*command, home / "found")
        print(
            f"| {days} days at {step_s} s | {days * 86_400 // step_s:,} | {seconds:.1f} | {peak_gb:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
