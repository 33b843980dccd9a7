"""Progress reporting. Readers call `advance`, and a progress bar or a Hadoop task's heartbeat listens."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nbayes.messages import escape_control_characters

log = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 15

_listeners: list[Callable[[int], object]] = []


def advance(size: int) -> None:
    """Report that `size` more bytes of input are processed. With 0, this is only a heartbeat."""
    for listener in tuple(_listeners):
        listener(size)


@contextmanager
def add_listener(listener: Callable[[int], object]) -> Iterator[None]:
    """Call `listener(size)` on every `advance` within the block."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def show_bar(title: str, total: int | None = None, unit: str = "B") -> Iterator[None]:
    """Show the block's progress towards `total`: as a bar on a terminal, or else as periodic log lines."""
    from tqdm import tqdm

    options: dict[str, Any] = {"delay": 1, "leave": False}
    if not sys.stderr.isatty():
        options |= {
            "file": _LogStream(),
            "delay": LOG_INTERVAL_SECONDS,
            "mininterval": LOG_INTERVAL_SECONDS,
            "ncols": 0,
        }
    if total is None:
        options["bar_format"] = "{desc}: {elapsed}"
    description = escape_control_characters(title)
    bar = tqdm(desc=description, total=total, unit=unit, unit_scale=True, miniters=0, **options)
    with bar, add_listener(bar.update):
        yield


class _LogStream:
    """A text stream that logs what tqdm writes to it."""

    def write(self, line: str) -> None:
        if line.strip():
            log.info("%s", line.strip())
