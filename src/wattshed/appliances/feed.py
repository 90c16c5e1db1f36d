"""Readings as lines of text: `timestamp,mains[,mains_reactive]` under an optional header, or JSON objects."""

import json
import math
from collections.abc import Iterator
from datetime import datetime
from io import BufferedIOBase
from typing import Any
from zoneinfo import ZoneInfo

from wattshed.appliances.series import LATEST_TIME_S, MAINS_COLUMNS
from wattshed.core.errors import InputError
from wattshed.core.progress import log

Reading = tuple[float, float, float | None]

_READ_BYTES = 1 << 16
_MISSING = (None, "", "unavailable", "unknown")


def arrivals(stream: BufferedIOBase, zone: ZoneInfo | None) -> Iterator[list[Reading]]:
    """The readings that have arrived, without waiting for more. Those before a bad line come ahead of its error."""
    parser, rest = _LineParser(zone), b""
    while True:
        data = stream.read1(_READ_BYTES)
        *lines, rest = (rest + (data or b"\n")).split(b"\n")
        readings: list[Reading] = []
        try:
            readings.extend(filter(None, map(parser.parse, lines)))
            if len(rest) > _READ_BYTES:
                raise InputError(f"Standard input, line {parser.number + 1}: too long. Give one reading a line.")
        finally:
            if readings:
                yield readings
        if not data:
            return


class _LineParser:
    def __init__(self, zone: ZoneInfo | None) -> None:
        self.number, self._skipped = 0, 0
        self._zone, self._latest_s = zone, -math.inf
        self._columns: list[str] = list(MAINS_COLUMNS)

    def parse(self, line: bytes) -> Reading | None:
        self.number += 1
        try:
            if not (fields := self._fields(line.decode("utf-8-sig").strip())):
                return None
            time_s, power_w = self._time_s(fields["timestamp"]), _number(fields["mains"])
            reactive_var = _number(fields["mains_reactive"]) if "mains_reactive" in fields else None
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            why = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"Standard input, line {self.number}: cannot read {line[:80].decode(errors='replace')!r} ({why}). "
                'Give lines like 2025-01-27T08:00:00Z,350 or {"timestamp": 1737964800, "mains": 350}.'
            ) from error
        if time_s <= self._latest_s:
            self._skipped += 1
            if self._skipped.bit_count() == 1:
                log.warning("Line %d is out of time order, and is skipped (%d so far).", self.number, self._skipped)
            return None
        self._latest_s = time_s
        return time_s, power_w, reactive_var

    def _fields(self, text: str) -> dict[str, Any]:
        if text.startswith("{"):
            return dict(json.loads(text))
        cells = [cell.strip('" ') for cell in text.split(",")] if text else []
        if "timestamp" in cells:
            self._columns = cells
            return {}
        return dict(zip(self._columns, cells, strict=False))

    def _time_s(self, stamp: str | float) -> float:
        try:
            time_s = float(stamp)
        except ValueError:
            time_s = self._clock_time_s(datetime.fromisoformat(str(stamp)))
        if not 0 <= time_s < LATEST_TIME_S:
            raise ValueError("the time must be ISO 8601 or seconds since 1970")
        return time_s

    def _clock_time_s(self, when: datetime) -> float:
        if when.tzinfo:
            return when.timestamp()
        if self._zone is None:
            raise ValueError("the time has no offset, so it needs --tz")
        # When the clocks go back, a time well before the latest belongs to the hour's second pass.
        first_s, second_s = (when.replace(tzinfo=self._zone, fold=fold).timestamp() for fold in (0, 1))
        return first_s if self._latest_s - first_s < (second_s - first_s) / 2 else second_s


def _number(value: Any) -> float:
    return math.nan if value in _MISSING else float(value)
