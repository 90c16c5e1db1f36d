"""Everything that one run learned about a fleet's segments."""

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from wattshed.segments.certificate import Certificate
from wattshed.segments.choice import Choice
from wattshed.segments.model import SegmentModel
from wattshed.segments.portrait import Portrait
from wattshed.segments.updating import Changes


@dataclass(frozen=True)
class Study:
    """A first fit has a `choice`, and an update has `changes` and `moves`."""

    source_name: str
    model: SegmentModel
    portrait: Portrait
    choice: Choice | None = None
    certificate: Certificate | None = None
    changes: Changes | None = None
    moves: pl.DataFrame = field(default_factory=pl.DataFrame)

    @cached_property
    def segments(self) -> pl.DataFrame:
        return self.portrait.segments_table(self.model)

    @cached_property
    def set_aside(self) -> dict[str, int]:
        """How many meters for each reason, the commonest first."""
        counts = self.model.labels["reason"].drop_nulls().value_counts()
        return dict(counts.sort("count", "reason", descending=[True, False]).rows())
