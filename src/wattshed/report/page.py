"""A report as data: findings in words, then sections of text, charts and tables. All text is escaped."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

_LONGEST_LABEL = 36


@dataclass(frozen=True)
class Chart:
    """A plotly figure, as made by `report.charts`. `title` heads it and describes it to a screen reader."""

    title: str
    figure: dict[str, Any]
    caption: str = ""
    height_px: int = 320


@dataclass(frozen=True)
class ChartGrid:
    """Small charts side by side, as many as fit."""

    charts: Sequence[Chart]


@dataclass(frozen=True)
class Table:
    """Cells are already formatted. Columns named in `text_columns` align left, the others right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    text_columns: Sequence[int] = (0,)
    colors: Sequence[str] = ()
    """A swatch before each row, to tie it to the charts."""

    @property
    def wordy(self) -> bool:
        """Whether it holds sentences, for which a phone has no room side by side."""
        return any(len(cell) > _LONGEST_LABEL for row in self.rows for cell in row[1:])


Block = str | Chart | ChartGrid | Table


@dataclass(frozen=True)
class Section:
    """A plain string among the blocks is a paragraph."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    findings: Sequence[str]
    sections: Sequence[Section]
    headline: Sequence[tuple[str, str]] = ()
    """Up to four (figure, what it is) pairs, shown large under the findings."""

    def html(self) -> str:
        """The whole report as one file that needs no network."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("wattshed.report"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
        environment.filters["kind"] = lambda block: type(block).__name__
        plotly_js = resources.files("plotly").joinpath("package_data", "plotly.min.js").read_text(encoding="utf-8")
        return environment.get_template("page.html").render(page=self, plotly_js=Markup(plotly_js))
