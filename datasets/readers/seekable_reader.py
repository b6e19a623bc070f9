"""Thread-safe random access to a container that is only fast to read sequentially."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any

# Beyond this many items, seeking is faster than reading forward.
_MAX_SKIPPED_ITEMS = 8


class SeekableReader[T]:
    """Opens one container per thread, which is closed when the thread ends or this object is collected.

    `iterate_from(container, item)` seeks, and yields (index, value) in order, starting at or before `item`.
    """

    def __init__(
        self,
        open_container: Callable[[], AbstractContextManager[Any]],
        iterate_from: Callable[[Any, int], Iterator[tuple[int, T]]],
    ) -> None:
        self._open_container = open_container
        self._iterate_from = iterate_from
        self._local = threading.local()

    def __call__(self, item: int) -> T:
        if not hasattr(self._local, "cursor"):
            self._local.cursor = _Cursor(self._open_container())
        cursor: _Cursor[T] = self._local.cursor
        if cursor.last_item is None or not 0 < item - cursor.last_item <= _MAX_SKIPPED_ITEMS:
            cursor.values = self._iterate_from(cursor.container, item)
        cursor.last_item = None  # a generator cannot resume after an exception
        for index, value in cursor.values:
            if index == item:
                cursor.last_item = item
                return value
        raise ValueError(f"the file ends before image {item}")


class _Cursor[T]:
    def __init__(self, container_context: AbstractContextManager[Any]) -> None:
        stack = ExitStack()
        self.container = stack.enter_context(container_context)
        self.values: Iterator[tuple[int, T]] = iter(())
        self.last_item: int | None = None
        weakref.finalize(self, stack.close)
