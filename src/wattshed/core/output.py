"""Writing results: all at once or not at all, and never over an input."""

import json
import os
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
    destination: Path
    format: "TableFormat"
    retired: list[Path]

    def path(self, name: str) -> Path:
        return self.staging / name

    def inside(self, name: str) -> "OutputFolder":
        self.path(name).mkdir(parents=True, exist_ok=True)
        return replace(self, staging=self.path(name), destination=self.earlier(name))

    def table(self, name: str, table: "pl.DataFrame | pl.LazyFrame", tz: str = "UTC") -> None:
        """The same table in the other format is retired, so that nobody reads it for this one."""
        from wattshed.core.tables import columns_in, write_table

        write_table(table, written := self.path(f"{name}.{self.format}"), self.format, tz)
        twin = f"{name}.{'parquet' if self.format == 'csv' else 'csv'}"
        if self.earlier(twin).is_file() and columns_in(self.earlier(twin)) == columns_in(written):
            self.retire(twin)

    def earlier(self, name: str) -> Path:
        """Where an earlier run's file of this name would be."""
        return self.destination / name

    def retire(self, *names: str) -> None:
        """Rename these earlier files to `NAME.bak` as the new ones move in. An input stays as it is."""
        self.retired.extend(filter(Path.is_file, map(self.earlier, names)))

    def text(self, name: str, text: str) -> None:
        self.path(name).write_text(text, encoding="utf-8")

    def json(self, name: str, value: Any) -> None:
        self.text(name, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def output_folder(out: PathLike, format: "TableFormat", inputs: Iterable[Path] = ()) -> Iterator[OutputFolder]:
    retired: list[Path] = []
    with staged_folder(out, inputs, retired) as staging:
        yield OutputFolder(staging, Path(out), format, retired)


@contextmanager
def staged_folder(out: PathLike, inputs: Iterable[Path] = (), retired: Sequence[Path] = ()) -> Iterator[Path]:
    """A hidden folder whose files move into `out` once the block has ended well. The block may add to `retired`."""
    require_writable(out)
    folder, inputs = Path(out), list(inputs)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".wattshed-", dir=folder) as staging:
        yield Path(staging)
        moves = {Path(staging, name): folder / name for name in staged_names(Path(staging))}
        _refuse_to_replace(moves.values(), inputs)
        for written, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        backups = {old: old.with_name(f"{old.name}.bak") for old in retired}
        retirements = {old: new for old, new in backups.items() if not _is_input(inputs, old, new)}
        with _signals_deferred():
            for source, target in (retirements | moves).items():
                source.replace(target)


@contextmanager
def staged_file(out: PathLike, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A hidden path that becomes `out` once the block has ended well."""
    target, inputs = Path(out), list(inputs)
    _refuse_to_replace([target], inputs)
    with staged_folder(target.parent, inputs) as staging:
        yield staging / target.name


def require_writable(out: PathLike) -> None:
    """Refuse a folder that results cannot go in. It makes nothing, so it can be asked before the work starts."""
    folder = Path(out).absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, but the results need a folder. Choose another --out.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{existing} is read-only, or not yours to write in. Choose another --out.")


def staged_names(staging: Path) -> list[Path]:
    return sorted(path.relative_to(staging) for path in staging.rglob("*") if path.is_file())


def _is_input(inputs: Sequence[Path], *paths: Path) -> bool:
    return any(read.exists() and path.samefile(read) for path in paths if path.exists() for read in inputs)


def _refuse_to_replace(targets: Iterable[Path], inputs: Sequence[Path]) -> None:
    for target in targets:
        if target.is_dir():
            raise InputError(f"{target} is a folder, but a file must go there. Choose another --out.")
        if _is_input(inputs, target):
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
