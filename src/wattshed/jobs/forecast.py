"""`forecast`: what each segment and the whole fleet will draw."""

import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from wattshed.arima import Order
from wattshed.core.errors import InputError
from wattshed.forecasting.settings import LONGEST_HORIZON_MINUTES, Forecaster, ForecastSettings
from wattshed.readings.options import Sources
from wattshed.readings.side_tables import read_events, read_weather


def forecast_settings(
    tz: str,
    *,
    horizon: str | timedelta = "24h",
    weather: Sources | None = None,
    holidays: str | None = None,
    events: Sources | None = None,
    forecaster: Forecaster = "like-days",
    order: str | Sequence[int] | None = None,
) -> tuple[ForecastSettings, tuple[Path, ...]]:
    """A user's arguments as settings, and the files that were read for them."""
    w = None if weather is None else read_weather(weather, tz)
    e = None if events is None else read_events(events, tz)
    number, unit = re.fullmatch(r"(\d+)([mhd])", horizon).groups()
    minutes = int(number) * {"m": 1, "h": 60, "d": 1440}[unit]
    return ForecastSettings(minutes, w and w.table, holidays, e and e.table, forecaster), (w.inputs if w else ()) + (
        e.inputs if e else ()
    )
