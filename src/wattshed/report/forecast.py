"""The forecast in words and charts."""

from collections.abc import Mapping

from wattshed.forecasting.prediction import GroupForecast
from wattshed.report import charts, wording
from wattshed.report.page import Chart, Section


def forecast_findings(forecast: GroupForecast, titles: Mapping[str, str] | None = None) -> list[str]:
    """When the peak comes and which segments make it. `titles` gives series the names that a reader sees."""
    peak_kw = forecast.kwh[-1, forecast.peak] / forecast.grid.hours
    return [f"The forecast peak is {wording.power(peak_kw)} at {wording.moment(forecast.grid.time_at(forecast.peak))}."]


def forecast_sections(forecast: GroupForecast, titles: Mapping[str, str] | None = None) -> list[Section]:
    """The total, the segments, and how the forecast was made."""
    trace = charts.line(forecast.grid.timestamps, forecast.kwh[-1] / forecast.grid.hours, "Forecast", charts.INK)
    return [Section("Forecast", [Chart("All meters", charts.figure([trace], "", "kW")), *forecast.notes])]
