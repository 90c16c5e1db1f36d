"""Arrays put aside for later: in memory up to a budget, then on disk."""

import tempfile
import threading
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


class Scratch:
    """The file has no name, so the system removes it however the process ends."""

    def __init__(self, memory_bytes: int) -> None:
        self._room_bytes = memory_bytes
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self.disk_bytes = 0

    def put(self, array: NDArray[Any]) -> "Stored":
        """Keep a contiguous one-dimensional array."""
        with self._lock:
            if array.nbytes <= self._room_bytes:
                self._room_bytes -= array.nbytes
                return array
            self._file = self._file or tempfile.TemporaryFile(prefix="wattshed-")  # noqa: SIM115
            stored = OnDisk(self, self._file.seek(self.disk_bytes), array.dtype, len(array))
            self.disk_bytes += self._file.write(array.view(np.uint8).data)
            self._file.flush()
            return stored

    def read_into(self, array: NDArray[Any], offset_bytes: int) -> None:
        assert self._file, "read after close"
        with self._lock:
            self._file.seek(offset_bytes)
            self._file.readinto(array.view(np.uint8).data)  # type: ignore[attr-defined]

    def close(self) -> None:
        if self._file:
            self._file.close()


@dataclass(frozen=True)
class OnDisk:
    """Slices like the array that it stands for."""

    scratch: Scratch
    offset_bytes: int
    dtype: np.dtype[Any]
    length: int

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        first, end, _ = rows.indices(self.length)
        array = np.empty(end - first, self.dtype)
        self.scratch.read_into(array, self.offset_bytes + first * self.dtype.itemsize)
        return array


Stored = NDArray[Any] | OnDisk
