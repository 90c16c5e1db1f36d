"""What a user may say about their files. Every job takes these as keyword arguments."""

from typing import Any, Literal, TypedDict

# A path, folder or glob; a polars, pandas or Arrow table; or a list of them.
Sources = Any


class ReadOptions(TypedDict, total=False):
    """How to understand the files."""

    tz: str | None
    """The meters' local zone: reads naive stamps, and lays out days."""


class FleetOptions(ReadOptions, total=False):
    """How to understand a fleet's files, and what may be spent on them."""

    load: Literal["net", "import"]
    """`net` (the default) is energy drawn less energy exported."""
    memory: str | int | None
    """The peak for the whole process, as text such as `1GB` or in bytes."""
    scheduler: str | None
    """The address of a Dask scheduler that does the work."""
