"""Progress and warnings. The library only logs; the command decides what to show."""

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

log = logging.getLogger("wattshed")


def track(items: Iterable[T], step: str, total: int) -> Iterator[T]:
    """Yield `items`, logging at DEBUG level how many of `total` are done in the record's `progress`."""

    def announce(done: int) -> None:
        log.debug("%s: %d of %d", step, done, total, extra={"progress": (step, done, total)})

    announce(0)
    for done, item in enumerate(items, 1):
        yield item
        announce(done)
