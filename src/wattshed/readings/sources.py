"""Files and frames as pieces that can be read apart from each other."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wattshed.readings.files.errors import NotReadingsError
from wattshed.readings.files.espi import understand_espi
from wattshed.readings.files.facts import Facts, stated_meter
from wattshed.readings.files.finding import Document, Espi, Nem12, Search
from wattshed.readings.files.layouts import Instructions
from wattshed.readings.files.nem12 import understand_nem12
from wattshed.readings.files.pieces import Piece as Piece
from wattshed.readings.files.pieces import Understanding, Understood, zone_of_days
from wattshed.readings.files.reader import TableReader
from wattshed.readings.files.table_plans import reader_for, understood
from wattshed.readings.files.tables import Table
from wattshed.readings.files.unnamed import unnamed_meter_ids
from wattshed.readings.options import ReadOptions, Sources

# Columns that give away one of wattshed's own results, or a home, lying among a fleet's readings.
_STRANGERS = {
    "earlier results": {"filled_kwh", "kwh_low", "baseline_kwh", "reduction_kwh", "expected_kw"},
    "a home": {"mains"},
}


@dataclass(frozen=True)
class ReadingPlan:
    pieces: list[Piece]
    source_names: list[str]
    inputs: tuple[Path, ...]
    skipped: Mapping[str, str]
    """Why each file that holds no readings was passed over."""
    _understood: Sequence[Understood]

    @property
    def understandings(self) -> list[Understanding]:
        return [part.understanding for part in self._understood]

    @cached_property
    def tz(self) -> str:
        """The zone in which days are laid out. Where the user gave none, the choice is logged."""
        return zone_of_days(self._understood)


def plan_reading(sources: Sources, options: ReadOptions) -> ReadingPlan:
    """Find the files, work out how to read each, and cut them into pieces. Only headers and samples are read."""
    instructions, search = Instructions.of(options), Search()
    documents = dict(enumerate(search.documents(sources)))
    parts = list(_understand_formats(documents, instructions, search))
    tables = {source: document for source, document in documents.items() if isinstance(document, Table)}
    parts += _understand_tables(_without_strangers(tables, len(documents), search), instructions, search)
    search.conclude(anything_read=bool(parts))

    pieces = sorted((piece for part in parts for piece in part.pieces), key=lambda piece: piece.source)
    return ReadingPlan(
        pieces, [document.name for document in documents.values()], tuple(search.inputs), search.skipped, parts
    )


def _understand_formats(
    documents: Mapping[int, Document], instructions: Instructions, search: Search
) -> Iterator[Understood]:
    for source, document in documents.items():
        try:
            if isinstance(document, Espi):
                yield understand_espi(source, document.blob, instructions.general)
            elif isinstance(document, Nem12):
                yield understand_nem12(source, document.text, instructions.general)
        except NotReadingsError as error:
            search.skip(document.name, error)


def _without_strangers(tables: Mapping[int, Table], documents: int, search: Search) -> dict[int, Table]:
    """Results and homes can be read as meters, but not by accident."""
    strangers = {
        source: kind for source, table in tables.items() for kind, signs in _STRANGERS.items() if signs & {*table.names}
    }
    if len(strangers) == documents:
        return dict(tables)
    for source, kind in strangers.items():
        search.skip(
            tables[source].name, NotReadingsError(f"{tables[source].name} holds {kind}. Give the readings.", kind)
        )
    return {source: table for source, table in tables.items() if source not in strangers}


def _understand_tables(tables: Mapping[int, Table], instructions: Instructions, search: Search) -> list[Understood]:
    groups: dict[Hashable, dict[int, Table]] = {}
    for source, table in tables.items():
        groups.setdefault((table.names, table.style, Facts.of(table), not table.rows), {})[source] = table
    readers: list[tuple[dict[int, Table], TableReader]] = []
    for group in groups.values():
        alike = list(group.values())
        try:
            readers.append((group, reader_for(alike, instructions.for_columns(alike[0].names), Facts.of(alike[0]))))
        except NotReadingsError as error:
            for table in alike:
                search.skip(table.name, NotReadingsError(str(error).replace(alike[0].name, table.name, 1), error.holds))

    meter_ids, unnamed = {}, {}
    for group, reader in readers:
        for source, table in group.items() if not (reader.columns.meter or reader.columns.wide) else ():
            if stated := None if reader.layout.meter_id else stated_meter(table):
                meter_ids[source] = stated
            else:
                unnamed[source] = table, reader
    meter_ids |= unnamed_meter_ids(unnamed)
    return [understood(group, reader, meter_ids) for group, reader in readers]
