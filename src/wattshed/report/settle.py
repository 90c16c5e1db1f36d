"""The settlement report: what was delivered, how sure that is, and what came back afterwards."""

from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from wattshed.core.arrays import Floats
from wattshed.readings.grid import TimeGrid
from wattshed.report import charts
from wattshed.report.page import Chart, ChartGrid, Page, Section, Table
from wattshed.report.wording import brief, count, day, energy, listing, percent, power
from wattshed.response.baselines import REGRESSION
from wattshed.response.bounds import LEVEL
from wattshed.response.settlement import Accounts, SettledEvent
from wattshed.response.windows import REBOUND_HOURS

ACCEPTED_RRMSE = 0.2
_MOST_EVENT_CHARTS = 9
_STATUS_MEANINGS = {
    "ok": "Read throughout the event, with enough like days.",
    "short history": "Credited, on fewer like days than the method asks for.",
    "partly read": "Credited for the intervals that have an actual reading and a baseline.",
    "zero all day": "No credit: the meter read zero all day, which is more often a fault than a saving.",
    "no baseline": "No credit: too few like days were read.",
    "not read": "No credit: the readings are missing or estimated.",
}


def settlement_findings(accounts: Accounts) -> list[str]:
    total, events = accounts.portfolio, accounts.event_totals
    if (events["direction"] != "down").any():
        did = f"moved their use by {energy(total.delivered_kwh)} in the direction asked"
    elif total.delivered_kwh >= 0:
        did = f"cut their use by {energy(total.delivered_kwh)}"
    else:
        did = f"did not cut their use. The reduction is {energy(total.delivered_kwh)}"
    share = f", {percent(total.delivered_kwh / total.baseline_kwh)} of the baseline" if total.baseline_kwh > 0 else ""
    mean = power(_mean_kw(accounts))
    findings = [f"In {count(len(events), 'event')} the meters called {did}{share}: {mean} on average."]
    if total.delivered_kwh_low is not None and total.delivered_kwh_high is not None:
        doubt = ", so it cannot be told from none" if total.delivered_kwh_low <= 0 <= total.delivered_kwh_high else ""
        findings.append(
            f"The {percent(LEVEL)} bounds are {energy(total.delivered_kwh_low)} to "
            f"{energy(total.delivered_kwh_high)}{doubt}."
        )
    findings.append(
        f"Against the baseline, they used {_more_or_less(total.preheat_kwh)} in the hours before the events, and "
        f"{_more_or_less(total.rebound_kwh)} in the {REBOUND_HOURS} hours after (the rebound)."
    )
    if total.trial_rrmse is not None and total.trial_bias is not None:
        verdict = f" That is over the {percent(ACCEPTED_RRMSE)} that markets commonly accept."
        findings.append(
            f"On {count(total.trial_days, 'similar day')} without events, the {accounts.method} baseline was off by "
            f"{percent(total.trial_rrmse)} of the load (RRMSE), with a bias of {total.trial_bias:+.1%}."
            + verdict
            * (total.trial_rrmse > ACCEPTED_RRMSE)
        )
    if flawed := [f"{rows:,} {status}" for status, rows in accounts.statuses.items() if rows and status != "ok"]:
        findings.append(f"Of {count(sum(accounts.statuses.values()), 'call')} to meters: {listing(flawed)}.")
    return findings


def settlement_page(accounts: Accounts, source_name: str) -> Page:
    total = accounts.portfolio
    headline = [
        (energy(total.delivered_kwh), "delivered"),
        (power(_mean_kw(accounts)), "mean during events"),
        (energy(total.rebound_kwh), "rebound"),
        *([] if total.trial_rrmse is None else [(percent(total.trial_rrmse), "baseline error on similar days")]),
    ]
    sections = [_events(accounts), _profiles(accounts), _trials(accounts), _meters(accounts), _event_table(accounts)]
    findings = [*settlement_findings(accounts), *accounts.notes]
    return Page("Settlement", f"{source_name}, {accounts.method} baseline", findings, sections, headline)


def _events(accounts: Accounts) -> Section:
    totals = accounts.event_totals
    margin_kwh = np.nan_to_num([event.margin_kwh for event in accounts.events]).tolist()
    whiskers = {"type": "data", "array": margin_kwh, "color": charts.INK, "thickness": 1, "width": 2}
    bars = charts.bars(totals["event_id"], totals["reduction_kwh"], "Reduction", charts.color(0), error_y=whiskers)
    figure = charts.figure([bars], "Event", "kWh", legend=False, xaxis={"type": "category"})
    caption = f"Whiskers are {percent(LEVEL)} bounds. Below zero, more was used than the baseline."
    return Section("Events", [Chart("Reduction by event", figure, caption)])


def _event_table(accounts: Accounts) -> Section:
    header = ["Event", "When", "Meters", "Baseline", "Reduction", f"{percent(LEVEL)} bounds", "Rebound", "Mean kW"]
    rows = [
        [
            brief(row["event_id"]) + " (up)" * (row["direction"] == "up"),
            f"{day(row['start'])}, {row['start']:%H:%M} to {row['end']:%H:%M}",
            f"{row['meters_counted']:,} of {row['meters_called']:,}",
            _figure(row["baseline_kwh"]),
            _figure(row["reduction_kwh"]),
            _bounds(row, "reduction_kwh"),
            _figure(row["rebound_kwh"]),
            _figure(row["reduction_kw"]),
        ]
        for row in accounts.event_totals.iter_rows(named=True)
    ]
    caption = "Energy is in kWh. Meters are those that count, of those called."
    return Section("Every event", [Table(header, rows, caption, text_columns=(0, 1))])


def _profiles(accounts: Accounts) -> Section:
    shown = accounts.events[-_MOST_EVENT_CHARTS:]
    which = "each event" if len(shown) == len(accounts.events) else f"the latest {len(shown)} events"
    text = f"The counted meters' load around {which}, which is shaded."
    return Section("Load and baseline", [text, ChartGrid([_profile(event) for event in shown])])


def _profile(settled: SettledEvent) -> Chart:
    event, grid, during = settled.window.event, settled.window.shown, settled.window.during
    both_kw = np.array([settled.tally.baseline_kwh, settled.tally.kwh]) / grid.hours
    unit, unit_kw = charts.power_unit(both_kw.max())
    baseline, metered = np.where(both_kw.any(0), both_kw / unit_kw, np.nan)
    traces = [
        steps(grid, baseline, "Baseline", charts.INK, dashed=True),
        steps(grid, metered, "Metered", charts.color(0)),
    ]
    shade = shading(grid.time_at(during.start), grid.time_at(during.stop))
    figure = charts.figure(traces, "", unit, shapes=[shade], xaxis={"tickformat": "%H:%M"})
    return Chart(f"{brief(event.event_id)}: {day(event.start)}", figure, height_px=220)


def steps(grid: TimeGrid, values: Floats, name: str, color: str, *, dashed: bool = False) -> charts.Trace:
    """A line that holds each interval's value to its end."""
    edges = grid.window(0, grid.length + 1).timestamps
    trace = charts.line(edges, np.append(values, values[-1]), name, color, dashed=dashed)
    return trace | {"line": trace["line"] | {"shape": "hv"}}


def shading(start: datetime, end: datetime) -> dict[str, Any]:
    """A plotly shape that marks an event's hours."""
    place = {"x0": f"{start:%F %T}", "x1": f"{end:%F %T}", "y0": 0, "y1": 1, "yref": "paper", "layer": "below"}
    return {"type": "rect", **place, "fillcolor": charts.color(1), "opacity": 0.15, "line": {"width": 0}}


def _trials(accounts: Accounts) -> Section:
    method = (
        "The baseline is a weighted mean of other days, favouring those alike in kind, date and any weather given, "
        "adjusted by the hours before pre-heating. No reading from an event, its pre-heating or its rebound enters it."
        if accounts.method == REGRESSION
        else f"The {accounts.method} baseline follows the outline of a market rule and is not certified for "
        "settlement. Its same-day adjustment uses hours in which homes may pre-heat, which overstates a reduction."
    )
    blocks: list[str | Chart] = [method]
    if len(accounts.trials):
        kinds = (accounts.trials, "Similar days", charts.GREY), (accounts.event_totals, "Events", charts.color(0))
        dots = [
            charts.line(table["baseline_kwh"], table["kwh"], name, color, mode="markers", marker={"color": color})
            for table, name, color in kinds
        ]
        both = pl.concat([accounts.trials["baseline_kwh"], accounts.event_totals["baseline_kwh"]]).sort()
        ends = both.gather([0, -1])
        traces = [*dots, charts.line(ends, ends, "No change", charts.INK, dashed=True)]
        figure = charts.figure(
            traces, "Baseline, kWh", "Metered, kWh", hovermode="closest", yaxis={"rangemode": "normal"}
        )
        caption = (
            "Each grey dot is an event's hours on a day without one, estimated as if it had one. Their distance from "
            "the line is the baseline's error, and sets the bounds."
        )
        blocks.append(Chart("The baseline, tried on similar days", figure, caption, 380))
    return Section("How good the baseline is", blocks)


def _meters(accounts: Accounts) -> Section:
    leaders = [
        [brief(row["meter_id"]), str(row["events"]), _figure(row["delivered_kwh"]), _bounds(row, "delivered_kwh")]
        for row in accounts.leaders.iter_rows(named=True)
    ]
    statuses = [[status, f"{rows:,}", _STATUS_MEANINGS[status]] for status, rows in accounts.statuses.items() if rows]
    return Section(
        "Meters",
        [
            "One meter's reduction is far less certain than the portfolio's. It keeps its sign, because raising the "
            "negative ones to zero would show a saving where there was none.",
            Table(["Meter", "Events", "Delivered", f"{percent(LEVEL)} bounds"], leaders, "The largest, in kWh"),
            Table(["Status", "Calls", "Meaning"], statuses, "A call is one meter in one event", text_columns=(0, 2)),
        ],
    )


def _bounds(row: dict[str, Any], name: str) -> str:
    low_kwh, high_kwh = row[f"{name}_low"], row[f"{name}_high"]
    return "unknown" if low_kwh is None else f"{_figure(low_kwh)} to {_figure(high_kwh)}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"


def _mean_kw(accounts: Accounts) -> float:
    intervals = sum(each.window.event.stop - each.window.event.first for each in accounts.events)
    return accounts.portfolio.delivered_kwh / (intervals * accounts.grid.hours)


def _more_or_less(energy_kwh: float) -> str:
    return f"{energy(abs(energy_kwh))} {'more' if energy_kwh >= 0 else 'less'}"
