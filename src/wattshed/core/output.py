"""Writing results: all at once or not at all, and never over an input."""

import json
import os
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wattshed.core.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from wattshed.core.tables import TableFormat

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class OutputFolder:
    """Where a result puts its files before they replace the earlier ones."""

    staging: Path
    format: "TableFormat" = "csv"

    def path(self, name: str) -> Path:
        return self.staging / name

    def inside(self, name: str) -> "OutputFolder":
        self.path(name).mkdir(parents=True, exist_ok=True)
        return OutputFolder(self.path(name), self.format)

    def table(self, name: str, table: "pl.DataFrame | pl.LazyFrame", tz: str = "UTC") -> None:
        from wattshed.core.tables import write_table

        write_table(table, self.path(f"{name}.{self.format}"), self.format, tz)

    def text(self, name: str, text: str) -> None:
        self.path(name).write_text(text, encoding="utf-8")

    def json(self, name: str, value: Any) -> None:
        self.text(name, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def staged_folder(out: PathLike, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A hidden folder whose files move into `out` once the block has ended well."""
    folder = Path(out)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but the results need a folder. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".wattshed-", dir=folder) as staging:
        yield Path(staging)
        moves = {Path(staging, name): folder / name for name in staged_names(Path(staging))}
        _refuse_to_replace(moves.values(), inputs)
        for written, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        with _signals_deferred():
            for written, target in moves.items():
                written.replace(target)


@contextmanager
def staged_file(out: PathLike, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A hidden path that becomes `out` once the block has ended well."""
    target, inputs = Path(out), list(inputs)
    _refuse_to_replace([target], inputs)
    with staged_folder(target.parent, inputs) as staging:
        yield staging / target.name


def staged_names(staging: Path) -> list[Path]:
    return sorted(path.relative_to(staging) for path in staging.rglob("*") if path.is_file())


def _refuse_to_replace(targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    read = [path for path in inputs if path.exists()]
    for target in targets:
        if target.is_dir():
            raise InputError(f"{target} is a folder, but a file must go there. Choose another --out.")
        if target.exists() and any(target.samefile(path) for path in read):
            raise InputError(f"{target} is one of the inputs and would be overwritten. Choose another --out.")


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Hold Ctrl-C and `kill` back, so that a folder never mixes two runs."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    handlers = {
        number: signal.signal(number, lambda received, _: caught.append(received))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received in caught:
            signal.raise_signal(received)
