"""`wattshed analyze` on a long CSV, beside the script that an analyst would write: time and peak memory.

statsforecast pins an older pandas, so `uv` gives that script an environment of its own. Needs Linux or macOS.
"""

import argparse
import tempfile
from pathlib import Path

from measuring import TZ, WATTSHED, measure, simulate_fleet

SCRIPT = Path(__file__).with_name("segments_script.py")
PEER_PYTHON = "uv", "run", "-q", "--no-project", "--isolated", "--with", "statsforecast,scikit-learn,pandas", "python"
DAYS = 28


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meters", type=int, nargs="+", default=[1_000, 10_000, 30_000])
    fleets = parser.parse_args().meters

    print(f"| Meters, {DAYS} days at 30 min | CSV | `analyze` | The script | Faster by | Smaller by |")
    print("|--:|--:|--:|--:|--:|--:|")
    measure(*PEER_PYTHON, "-c", "import statsforecast.models, sklearn.cluster")  # installs them
    for meters in fleets:
        with tempfile.TemporaryDirectory() as scratch:
            folder = simulate_fleet(Path(scratch), meters, DAYS, 30, "csv")
            source = folder / "readings.csv"
            analyze = WATTSHED, "analyze", source, "--tz", TZ, "--quiet", "--out", folder / "ours"
            if meters == fleets[0]:
                measure(*analyze)  # compiles
            ours, theirs = measure(*analyze), measure(*PEER_PYTHON, SCRIPT, source, TZ, folder / "theirs")
            costs = " | ".join(f"{seconds:.1f} s, {peak_gb:.2f} GB" for seconds, peak_gb in (ours, theirs))
            ratios = " | ".join(f"{their / our:.1f}x" for our, their in zip(ours, theirs, strict=True))
            print(f"| {meters:,} | {source.stat().st_size / 1e6:,.0f} MB | {costs} | {ratios} |")


if __name__ == "__main__":
    main()
