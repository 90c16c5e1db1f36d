# /// script
# requires-python = ">=3.11"
# dependencies = ["statsforecast==2.1.1"]
# ///
"""Times statsforecast's MSTL with AutoARIMA for forecast_speed.py, which runs it with `uv run`.

It has an environment of its own because statsforecast needs an older pandas than wattshed is tested with.
"""

import json
import sys
import time

import numpy as np
from statsforecast.models import MSTL, AutoARIMA


def main() -> None:
    history_kwh = np.load(sys.argv[1])
    model = MSTL(season_length=[48, 336], trend_forecaster=AutoARIMA())
    model.forecast(history_kwh[0], h=48, level=[90])
    start_s = time.perf_counter()
    kwh = [model.forecast(series, h=48, level=[90])["mean"].tolist() for series in history_kwh]
    print(json.dumps({"seconds": time.perf_counter() - start_s, "kwh": kwh}))


if __name__ == "__main__":
    main()
