"""Cancel tasks, requeue them, and change their priorities."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count

import msgspec
from msgspec.structs import replace

from distq.errors import InputError
from distq.framework.extensions import user_filters
from distq.manifests.kinds import checked_key, kind_of_key
from distq.model.resource import Int32
from distq.profiles.jobs.api import Job, Permit
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.tasks.requests import Amend, Cancel, CatchUp, NotePlugins, Requeue, SetPriority

TASKS_PER_CALL = 64
_REVIEW_STEPS = 40


def is_task_key(key: str) -> bool:
    return key.startswith((f"{Job.kind}/", f"{Permit.kind}/"))


def task_keys(keys: str | Iterable[str]) -> list[str]:
    checked = list(dict.fromkeys(map(checked_key, [keys] if isinstance(keys, str) else keys)))
    for key in checked:
        if not issubclass(kind_of_key(key), Job):
            raise InputError(f"{key} is not an RQ job or a Celery task")
    return checked


def cancel(space: Keyspace, keys: Sequence[str]) -> set[str]:
    """Return the keys that were tasks. Those that have started are stopped."""
    if not keys:
        return set()
    # Waiting tasks go first, or the room of the others would admit them. Admitted ones go in the
    # order in which their runner has them, which spares it a search for each.
    admitted = {
        key: sequence
        for some in chunks(keys)
        for key, sequence in zip(
            some, space.client.zmscore(space.key("admitted"), some), strict=True
        )
    }
    ordered = sorted(keys, key=lambda key: admitted[key] or 0)
    return set(_amend(space, Cancel(ordered, space.is_memory_full())))


def set_priority(space: Keyspace, keys: Sequence[str], priority: int) -> list[str]:
    """Return the keys that are tasks, or whose runner could bring them back."""
    try:
        msgspec.convert(priority, Int32)
    except msgspec.ValidationError:
        raise InputError(f"a priority is a whole number of 32 bits, not {priority!r}") from None
    return _amend(space, SetPriority(keys, priority))


def requeue(space: Keyspace, keys: Sequence[str], *, at_front: bool = False) -> list[str]:
    """Return the keys of those that had ended, and will now run again."""
    return _amend(space, Requeue(keys, at_front))


def catch_up(space: Keyspace) -> None:
    """Finish what a change has left for later scripts, so that it needs no leader.

    Of a long review of the held tasks it does only the start. Admissions do not wait for that.
    """
    for step in count():
        reply = space.send(CatchUp()).data
        if not (reply["is_urgent"] or (reply["more"] and step < _REVIEW_STEPS)):
            return


def has_plugins() -> bool:
    """Whether this process has a filter that could keep a task from the only pool that it fits."""
    return bool(user_filters(Job.kind))


def note_plugins(space: Keyspace) -> None:
    space.send(NotePlugins(has_plugins()))


def _amend(space: Keyspace, request: Amend) -> list[str]:
    done, at, reply = list[str](), 0, {"is_urgent": False}
    while some := request.keys[at : at + TASKS_PER_CALL]:
        reply = space.send(replace(request, keys=some)).data
        done += reply["done"] or ()
        at += reply["reached"]
    if reply["is_urgent"]:
        catch_up(space)
    return done
