"""What every job returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from wattshed.core.errors import InputError
from wattshed.core.output import OutputFolder, PathLike, output_folder, staged_names
from wattshed.core.tables import TableFormat


@dataclass(frozen=True, repr=False)
class Result(ABC):
    """Tables and models as attributes; `print` gives the findings in words, and `save` writes the files."""

    inputs: tuple[Path, ...] = field(default=(), kw_only=True)
    """The files that were read, which `save` will not overwrite."""

    @abstractmethod
    def summary(self) -> str:
        """The findings in words."""

    @abstractmethod
    def write(self, folder: OutputFolder) -> None:
        """Put every file of this result in `folder`."""

    def save(self, out: PathLike, format: TableFormat = "csv") -> list[Path]:
        """Write the result's files under `out`, all or none, and return their paths."""
        if format not in ("csv", "parquet"):
            raise InputError(f"The table format is {format!r}; use 'csv' or 'parquet'.")
        with output_folder(out, format, self.inputs) as folder:
            self.write(folder)
            return [out / name for name in staged_names(folder.staging)]

    def __str__(self) -> str:
        return self.summary()
