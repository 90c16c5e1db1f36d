import errno
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattshed import InputError
from wattshed.core.output import output_folder, staged_file, staged_folder
from wattshed.core.tables import escape_formulas, unescape_formulas, write_table


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def write(out, inputs=(), **texts):
    with staged_folder(out, inputs) as staging:
        for name, text in texts.items():
            (staging / name).write_text(text)


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_write_leaves_earlier_results_whole(tmp_path, fault):
    write(tmp_path, a="old", b="old")

    def fail_halfway():
        with staged_folder(tmp_path) as staging:
            (staging / "a").write_text("new")
            raise fault

    with pytest.raises(type(fault)):
        fail_halfway()
    assert contents(tmp_path) == {"a": "old", "b": "old"}
    assert len(list(tmp_path.iterdir())) == 2


def test_a_kill_mid_write_leaves_earlier_results_whole(tmp_path):
    write(tmp_path, a="old")
    script = (
        "import os, sys; from wattshed.core.output import staged_folder\n"
        "with staged_folder(sys.argv[1]) as staging: (staging / 'a').write_text('ne'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -9
    assert contents(tmp_path) == {"a": "old"}


def test_ctrl_c_between_two_moves_waits_for_the_second(tmp_path, monkeypatch):
    write(tmp_path, a="old", b="old")

    def move_then_interrupt(source, target):
        os.rename(source, target)  # noqa: PTH104
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Path, "replace", move_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, a="new", b="new")
    assert contents(tmp_path) == {"a": "new", "b": "new"}


def test_an_input_is_never_overwritten_even_through_a_link(tmp_path):
    write(out := tmp_path / "out", a="old", b="input")
    (link := tmp_path / "link").symlink_to(out / "b")
    with pytest.raises(InputError, match="one of the inputs"):
        write(out, [link], a="new", b="new")
    with pytest.raises(InputError, match="one of the inputs"), staged_file(out / "b", [link]):
        pass
    assert contents(out) == {"a": "old", "b": "input"}


@pytest.mark.parametrize(
    ("earlier", "is_input", "kept_as"),
    [("id\n1\n", False, "t.csv.bak"), ("id\n1\n", True, "t.csv"), ("other\n1\n", False, "t.csv"), ("", False, "t.csv")],
)
def test_only_the_same_table_in_the_other_format_is_retired(earlier, is_input, kept_as, tmp_path):
    (tmp_path / "t.csv").write_text(earlier)
    with output_folder(tmp_path, "parquet", [tmp_path / "t.csv"] * is_input) as folder:
        folder.table("t", pl.DataFrame({"id": [2]}))
    assert {path.name for path in tmp_path.iterdir()} == {"t.parquet", kept_as}
    assert (tmp_path / kept_as).read_text() == earlier


def test_a_read_only_folder_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(InputError, match=f"{tmp_path.name} is read-only"):
        write(tmp_path / "new" / "out", a="new")


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_table_that_does_not_fit_raises_the_systems_own_error(format, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as raised:
            write_table(pl.select(number=pl.int_range(100_000)), tmp_path / "t", format)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG


def test_csv_keeps_ids_as_text_and_stamps_local(tmp_path):
    stamp = datetime(2026, 7, 1, tzinfo=UTC)
    table = pl.DataFrame({"=id": ["007", "=1+1", "@x", "-1", "-1+1"], "timestamp": stamp, "kwh": -1.5})
    write_table(table, path := tmp_path / "t.csv", "csv", "Asia/Kolkata")
    ids = ["007", "'=1+1", "'@x", "-1", "'-1+1"]
    assert path.read_text().splitlines() == [
        "'=id,timestamp,kwh",
        *(f"{i},2026-07-01T05:30:00+05:30,-1.5" for i in ids),
    ]


@given(st.lists(st.text("'=+-@ \t1a", max_size=4), min_size=20))
def test_escaping_round_trips(texts):
    column = pl.DataFrame({"id": texts})
    assert column.select(unescape_formulas(escape_formulas(pl.col("id")))).to_series().to_list() == texts
