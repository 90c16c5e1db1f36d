"""Ids for the readings of files that name no meter."""

from collections.abc import Mapping
from itertools import islice
from pathlib import PurePath

import polars as pl

from wattshed.core.progress import log
from wattshed.readings.files.reader import Part, TableReader
from wattshed.readings.files.tables import Table

ONLY_METER = "1"
_MOST_FILES_COMPARED = 40
_ROWS_COMPARED = 50_000


def meter_id_from(template: str, name: str) -> str:
    path = PurePath(name)
    stem = PurePath(path.name.removesuffix(".gz")).stem
    return template.replace("{file}", stem).replace("{folder}", path.parent.name)


def unnamed_meter_ids(unnamed: Mapping[int, tuple[Table, TableReader]]) -> dict[int, str]:
    """By source. The files are downloads of one meter, unless they disagree about the same times."""
    unsaid = {source: pair for source, pair in unnamed.items() if not pair[1].layout.meter_id}
    template = ONLY_METER
    if len(unsaid) > 1 and _disagree(unsaid):
        stems = {meter_id_from("{file}", table.name) for table, _ in unsaid.values()}
        template = "{file}" if len(stems) == len(unsaid) else "{folder}"
        log.info("The files name no meter and differ at the same times, so each %s is a meter.", template[1:-1])
    elif len(unsaid) > 1:
        log.info("The files name no meter and are read as one. For a meter each, give --meter-id '{file}'.")
    return {
        source: meter_id_from(reader.layout.meter_id or template, table.name)
        for source, (table, reader) in unnamed.items()
    }


def _disagree(unnamed: Mapping[int, tuple[Table, TableReader]]) -> bool:
    actual = []
    for table, reader in islice(unnamed.values(), _MOST_FILES_COMPARED):
        for batch in islice(reader.batches([Part(0, table, "")], _ROWS_COMPARED), 1):
            if "kwh" in batch:
                measured = batch.filter(~pl.col("estimated").fill_null(False)) if "estimated" in batch else batch
                stamps = pl.col("timestamp").dt.epoch("s")
                totals = measured.drop_nulls("kwh").group_by(stamps).agg(pl.col("kwh").cast(pl.Float64).sum().round(4))
                actual.append(totals.with_columns(step=pl.col("timestamp").sort().diff().median()))
    if not actual:
        return False
    # Downloads at different intervals differ at the same time without being different meters.
    shared = (
        pl.concat(actual)
        .filter(pl.col("kwh") != 0)
        .group_by("timestamp", "step")
        .agg(pl.len(), pl.col("kwh").n_unique())
    )
    shared = shared.filter(pl.col("len") > 1)
    return 2 * int((shared["kwh"] > 1).sum()) > max(len(shared), 4)
