"""`wattshed analyze` on a long CSV, beside the script that an analyst would write: time and peak memory.

statsforecast pins an older pandas, so `uv` gives that script an environment of its own. Needs Linux or macOS.
"""

import argparse
import tempfile
from pathlib import Path

from measuring import TZ, WATTSHED, measure

SCRIPT = Path(__file__).with_name("segments_script.py")
PEER_PYTHON = [
    "uv",
    "run",
    "--quiet",
    "--no-project",
    "--isolated",
    "--with",
    "statsforecast,scikit-learn,pandas",
    "python",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meters", type=int, default=10_000)
    parser.add_argument("--days", type=int, default=28)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # Warm both up, so that neither installing nor compiling is timed.
        measure(*PEER_PYTHON, "-c", "import statsforecast.models, sklearn.cluster")
        for name, meters in {"small": 50, "large": arguments.meters}.items():
            size = "--meters", meters, "--days", arguments.days, "--minutes", 30
            measure(WATTSHED, "simulate", "fleet", *size, "--tz", TZ, "--quiet", "--out", folder / name)
        measure(WATTSHED, "analyze", folder / "small/readings.csv", "--tz", TZ, "--quiet", "--out", folder / "ours")

        source = folder / "large/readings.csv"
        size_mb = source.stat().st_size / 1e6
        ours = measure(WATTSHED, "analyze", source, "--tz", TZ, "--quiet", "--out", folder / "ours")
        theirs = measure(*PEER_PYTHON, SCRIPT, source, TZ, folder / "theirs")

    print(f"{arguments.meters:,} simulated meters, {arguments.days} days at 30 minutes: a CSV of {size_mb:,.0f} MB.\n")
    print("| | seconds | peak GB |\n|---|---:|---:|")
    print(f"| `wattshed analyze` | {ours[0]:.1f} | {ours[1]:.2f} |")
    print(f"| pandas, scikit-learn and statsforecast | {theirs[0]:.1f} | {theirs[1]:.2f} |")
    print(f"| ratio | {theirs[0] / ours[0]:.1f}x | {theirs[1] / ours[1]:.1f}x |")


if __name__ == "__main__":
    main()
