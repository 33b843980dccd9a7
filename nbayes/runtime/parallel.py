"""Thread pools, for kernels that release the GIL and for remote calls."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_thread_state = threading.local()


def map_ordered(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Yield `function(item)` in order, computing at most `thread_count` results ahead of the consumer."""
    if thread_count == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    pool = _create_pool(thread_count)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_concurrently(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> list[Result]:
    """Return `function(item)` for each item, computed on threads. This suits long calls with small results.

    The first error, or Ctrl-C, is raised once the other threads have reached `raise_if_cancelled`.
    """
    cancelled = getattr(_thread_state, "cancelled", None) or threading.Event()
    errors: list[BaseException] = []

    def run_item(item: Item) -> Result:
        _thread_state.cancelled = cancelled
        try:
            raise_if_cancelled()
            return function(item)
        except BaseException as error:
            errors.append(error)
            cancelled.set()
            raise

    with _create_pool(thread_count) as pool:
        try:
            return list(pool.map(run_item, items))
        except _CancelledError:
            pool.shutdown()
            raise next(
                (error for error in errors if not isinstance(error, _CancelledError)), errors[0]
            ) from None
        except BaseException:
            cancelled.set()
            raise


def map_with_thread_budget(
    function: Callable[[Item, int], Result], items: Sequence[Item], thread_count: int
) -> list[Result]:
    """Return `function(item, threads_per_item)` for each item, dividing `thread_count` among the items."""
    threads_per_item = max(1, thread_count // max(1, len(items)))
    return map_concurrently(lambda item: function(item, threads_per_item), items, thread_count)


def raise_if_cancelled() -> None:
    """Raise if another thread of the same `map_concurrently` has failed. Long loops call this."""
    cancelled = getattr(_thread_state, "cancelled", None)
    if cancelled and cancelled.is_set():
        raise _CancelledError


class ThreadSafeIterator(Iterator[Item]):
    """An iterator that several threads may consume."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items = iter(items)
        self._lock = threading.Lock()

    def __next__(self) -> Item:
        raise_if_cancelled()
        with self._lock:
            return next(self._items)


def _create_pool(thread_count: int) -> ThreadPoolExecutor:
    """Return a pool whose threads inherit the caller's context variables, such as the connection to HDFS."""
    inherited = list(contextvars.copy_context().items())
    return ThreadPoolExecutor(
        thread_count, initializer=lambda: [variable.set(value) for variable, value in inherited]
    )


class _CancelledError(Exception):
    """Another thread has failed."""
