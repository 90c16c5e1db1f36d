"""Plotly figures as plain dictionaries. Names pass through `_label`, because plotly reads them as markup."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

Trace = dict[str, Any]
Axis = pl.Series | ArrayLike

INK = "#1c2733"
GREY = "#8a94a0"
PALE = "#cfd5dc"
_PALETTE = [
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9",
    "#7a5195", "#8c8c00", "#8c564b", "#003f5c", "#ef5675", "#2f9c9c",
]  # fmt: skip


def color(index: int) -> str:
    """The colour of a segment or appliance; grey for -1."""
    return GREY if index < 0 else _PALETTE[index % len(_PALETTE)]


def line(x: Axis, y: ArrayLike, name: str, color: str, *, dashed: bool = False, **extra: Any) -> Trace:
    style = {"color": color, "width": 2, "dash": "dot" if dashed else "solid"}
    return {"type": "scatter", "mode": "lines", **_points(x, y, name), "line": style, **extra}


def band(x: Axis, low: ArrayLike, high: ArrayLike, name: str, color: str) -> list[Trace]:
    edge = {"type": "scatter", "mode": "lines", "line": {"width": 0, "color": color}, "hoverinfo": "skip"}
    red, green, blue = bytes.fromhex(color[1:])
    return [
        {**edge, **_points(x, low, name), "showlegend": False},
        {**edge, **_points(x, high, name), "fill": "tonexty", "fillcolor": f"rgba({red},{green},{blue},0.18)"},
    ]


def area(x: Axis, y: ArrayLike, name: str, color: str, **extra: Any) -> Trace:
    """One layer of a stacked plot."""
    style = {"stackgroup": "stack", "line": {"width": 0, "color": color}, "fillcolor": color}
    return {"type": "scatter", "mode": "lines", **_points(x, y, name), **style, **extra}


def bars(x: Axis, y: ArrayLike, name: str, color: str | Sequence[str], **extra: Any) -> Trace:
    """Upright bars; several such traces stack."""
    return {"type": "bar", **_points(x, y, name), "marker": {"color": color}, **extra}


def ranking(names: Sequence[str], values: ArrayLike, colors: Sequence[str], value_title: str) -> dict[str, Any]:
    """A figure of horizontal bars, the first at the top."""
    rows = list(range(len(names)))
    trace = {"type": "bar", "orientation": "h", "x": _values(values), "y": rows, "marker": {"color": list(colors)}}
    ticks = {"tickvals": rows, "ticktext": [_label(name) for name in names], "autorange": "reversed", "showgrid": False}
    return figure([{**trace, "hoverinfo": "x"}], value_title, "", legend=False, yaxis=ticks, hovermode="closest")


def shares(wholes: Sequence[str], parts: Sequence[tuple[str, str, ArrayLike]]) -> dict[str, Any]:
    """A figure with a bar for each whole, divided among parts of (name, colour, its share of each whole)."""
    labels = {"texttemplate": "%{x:.0%}", "textposition": "inside", "insidetextanchor": "middle", "textangle": 0}
    style = {"orientation": "h", "hovertemplate": "%{fullData.name}: %{x:.1%}<extra></extra>", **labels}
    rows = _values(wholes)
    traces = [
        {"type": "bar", "x": _values(share), "y": rows, "name": _label(name), "marker": {"color": color}, **style}
        for name, color, share in parts
    ]
    axes: dict[str, Any] = {
        "xaxis": {"visible": False, "range": [0, 1]},
        "yaxis": {"autorange": "reversed", "showgrid": False},
    }
    return figure(
        traces, "", "", legend=False, hovermode="closest", uniformtext={"mode": "hide", "minsize": 11}, **axes
    )


def power_unit(largest_kw: float) -> tuple[str, float]:
    """The unit that suits an axis, and how many kW that is."""
    return ("GW", 1e6) if largest_kw >= 2e6 else ("MW", 1e3) if largest_kw >= 2e3 else ("kW", 1.0)


def clock_axis(times: Sequence[str]) -> dict[str, Any]:
    """An `xaxis` for times of day such as `18:30`, with a tick every quarter of them."""
    return {"type": "category", "tickvals": list(times[:: max(len(times) // 4, 1)]), "tickangle": 0}


def callout(x: Axis, y: float, text: str) -> dict[str, Any]:
    """One of a layout's `annotations`, pointing down at the first value of `x`."""
    return {"x": _values(x)[0], "y": float(y), "text": _label(text), "ax": 0, "ay": -22, "arrowhead": 2}


def figure(
    traces: Sequence[Trace], x_title: str, y_title: str, *, legend: bool = True, zoom: bool = False, **layout: Any
) -> dict[str, Any]:
    """Traces on the report's axes. `layout` adds to plotly's layout, and its `xaxis` and `yaxis` to ours."""
    axis = {"automargin": True, "gridcolor": "#e6e9ed", "zerolinecolor": "#b8c0c9", "ticklabelstandoff": 5}
    xaxis = {**axis, "title": {"text": x_title}, "fixedrange": not zoom, **layout.pop("xaxis", {})}
    yaxis = {**axis, "title": {"text": y_title}, "fixedrange": True, "rangemode": "tozero", **layout.pop("yaxis", {})}
    return {
        "data": list(traces),
        "layout": {
            "xaxis": xaxis,
            "yaxis": yaxis,
            "showlegend": legend,
            "margin": {"l": 8, "r": 12, "t": 8, "b": 8},
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
            "hovermode": "x unified",
            "barmode": "relative",
            **layout,
        },
    }


def _points(x: Axis, y: ArrayLike, name: str) -> Trace:
    return {"x": _values(x), "y": _values(y), "name": _label(name)}


def _values(values: Axis) -> list[Any]:
    """Stamps as the clock time of their own zone, text escaped, numbers to five digits, and NaN as a gap."""
    if isinstance(values, pl.Series) and values.dtype.is_temporal():
        return values.dt.to_string("%F" if values.dtype == pl.Date else "%F %T").to_list()
    array = np.asarray(values)
    if array.dtype.kind in "OUT":
        return [_label(str(value)) for value in array]
    if array.dtype.kind != "f":
        return list(array.tolist())
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in array.tolist()]


def _label(text: str) -> str:
    return html.escape(text, quote=False)
