"""Time and peak memory of a whole process. Needs Linux or macOS."""

import os
import subprocess
import sys
import time
from pathlib import Path

TZ = "Europe/London"
WATTSHED = str(Path(sys.executable).with_name("wattshed"))
RSS_BYTES = 1 if sys.platform == "darwin" else 1024


def measure(*command: object, **environment: str) -> tuple[float, float]:
    """Wall seconds, and the peak resident GB of the command's largest process.

    A child's peak starts at its parent's size, so call this from a small process.
    """
    start = time.perf_counter()
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, env=os.environ | environment) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(words)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * RSS_BYTES / 1e9


def simulate_fleet(folder: Path, meters: int, days: int, minutes: int, format: str = "parquet") -> Path:
    size = "--meters", meters, "--days", days, "--minutes", minutes
    measure(WATTSHED, "simulate", "fleet", *size, "--tz", TZ, "--format", format, "--quiet", "--out", folder)
    return folder
