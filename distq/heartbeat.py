"""What each thread is working on, so that a watchdog can tell one that has stalled."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident

_tasks: dict[int, Task] = {}
_partitions: dict[int, str] = {}


class Task:
    """A ``with`` block that works on one key, in code that might never return.

    Inside another task, it stands in for that one until it ends.
    """

    __slots__ = ("_outer", "beats", "key", "thread")

    def __init__(self, key: str) -> None:
        self.key = key
        self.beats = 0
        self.thread = get_ident()

    def __enter__(self) -> None:
        self._outer = _tasks.get(self.thread)
        _tasks[self.thread] = self

    def __exit__(self, *error: object) -> None:
        if self._outer is None:
            del _tasks[self.thread]
        else:
            _tasks[self.thread] = self._outer


def beat() -> None:
    """Say that this thread's task, if it has one, is making progress."""
    if (task := _tasks.get(get_ident())) is not None:
        task.beats += 1


@contextmanager
def working_for(partition: str) -> Iterator[None]:
    """Within the block, this thread's tasks concern no other partition's watchdog."""
    _partitions[get_ident()] = partition
    try:
        yield
    finally:
        del _partitions[get_ident()]


def running_tasks(partition: str) -> list[Task]:
    tasks = list(_tasks.values())
    return [task for task in tasks if _partitions.get(task.thread, partition) == partition]
