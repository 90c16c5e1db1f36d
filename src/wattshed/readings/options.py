"""What a user may say about their files. Every job takes these as keyword arguments."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

# A path, folder or glob; a polars, pandas or Arrow table; or a list of them.
Sources = Any


class ReadOptions(TypedDict, total=False):
    """How to understand the files. What is left out is worked out from them, or asked for."""

    tz: str | None
    """The meters' local zone: reads naive stamps, and lays out days."""
    layout: str | os.PathLike[str] | Mapping[str, Any] | None
    """A TOML file, or a mapping, that holds any of these options for one vendor's files."""
    columns: Mapping[str, str | Sequence[str]] | None
    """Column names by role, such as `{"meter": "Kunde", "value": ["HT", "NT"]}`."""
    unit: str | None
    """kWh, Wh, MWh, kW, W or MW."""
    stamps: Literal["start", "end"] | None
    """Which side of its interval a stamp marks."""
    dates: Literal["day-first", "month-first"] | None
    decimal: Literal[".", ","] | None
    interval_minutes: int | None
    cumulative: bool | None
    """Whether values are those of a running register."""
    stamp_tz: str | None
    """The zone of naive stamps, where it is not `tz`: UTC, say, or standard time all year."""
    meter_id: str | None
    """The id for files without a meter column; `{file}` and `{folder}` stand for those names."""
    repeats: Literal["last", "sum"] | None
    """What to do where one file often gives several values for one meter and time."""


class FleetOptions(ReadOptions, total=False):
    """How to understand a fleet's files, and what may be spent on them."""

    load: Literal["net", "import"]
    """`net` (the default) is energy drawn less energy exported."""
    memory: str | int | None
    """The peak for the whole process, as text such as `1GB` or in bytes."""
    scheduler: str | None
    """The address of a Dask scheduler that does the work."""
