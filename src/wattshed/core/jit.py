"""How kernels are compiled: once, cached on disk, and free of the GIL so that plain threads can share the work.

numba's cache misses an edit to a callee in another file, so a kernel calls only kernels of its own file.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from wattshed.core.progress import log

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums vectorise, and unlike `fastmath=True` keeps NaN and infinity meaningful.
REORDER_SUMS = {"reassoc", "contract", "nsz"}


def kernel(**options: Any) -> Callable[[F], F]:
    """`numba.njit` with the project's defaults. Division by zero gives infinity or NaN, as in NumPy."""
    return cast(Callable[[F], F], numba.njit(**{"cache": True, "nogil": True, "error_model": "numpy", **options}))


@cache
def _announce_once() -> None:
    log.info("Compiling for this processor. This happens once; later runs start at once.")


class _CompileNotice(event.Listener):  # type: ignore[misc]
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("wattshed."):
            _announce_once()

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
