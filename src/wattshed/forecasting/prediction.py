"""From groups' loads to their forecasts and the total's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from wattshed.core.arrays import Floats
from wattshed.forecasting.settings import ForecastSettings
from wattshed.readings.grid import TimeGrid
from wattshed.readings.loads import GroupLoads

TOTAL = "total"


@dataclass(frozen=True)
class GroupForecast:
    """Arrays are (series, intervals): a row for each group, then one for their total."""

    grid: TimeGrid
    """The intervals that are forecast."""
    names: Sequence[str]
    kwh: Floats
    kwh_low: Floats
    kwh_high: Floats
    recent_kwh: Floats
    """The load in the intervals just before `grid`, up to a week of them; NaN where no meter was present."""
    notes: Sequence[str]
    """Every fallback and caveat, as a sentence."""

    @property
    def peak(self) -> int:
        """The interval in which the total is highest."""
        return int(self.kwh[-1].argmax())

    def table(self) -> pl.DataFrame:
        """The `forecast` table."""
        series, interval = np.indices(self.kwh.shape).reshape(2, -1)
        return pl.DataFrame(
            {
                "series": pl.Series(self.names, dtype=pl.String).gather(series),
                "timestamp": self.grid.timestamps.gather(interval),
                **{name: getattr(self, name).ravel().round(6) for name in ("kwh", "kwh_low", "kwh_high")},
            }
        )


def forecast_groups(loads: GroupLoads, names: Sequence[str], settings: ForecastSettings) -> GroupForecast:
    """Forecast each group of `loads`, called `names`, and their total, from the end of its grid."""
    steps, slots = settings.steps(loads.grid), loads.grid.slots_per_day
    recent = np.vstack([loads.kwh, loads.kwh.sum(0)])[:, -7 * slots :]
    kwh = recent[:, -slots:][:, np.arange(steps) % min(slots, recent.shape[1])]
    spread = recent.std(1, keepdims=True)
    grid = loads.grid.window(loads.grid.length, steps)
    return GroupForecast(grid, [*names, TOTAL], kwh, kwh - spread, kwh + spread, recent, ["Same time yesterday."])
