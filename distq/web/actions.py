"""The changes that the API makes, if it is allowed to."""

from __future__ import annotations

from collections.abc import Collection
from typing import Annotated

from msgspec import Meta

from distq.errors import InputError
from distq.histories.records import latest_among
from distq.manifests.kinds import checked_key, kind_of_key
from distq.model.resource import Int32
from distq.model.workload import Workload
from distq.partition import delete, requeue, set_priority
from distq.pausing import pause, resume
from distq.profiles.jobs.api import Job
from distq.redis.keyspace import Client, Keyspace
from distq.tasks.changing import task_keys
from distq.visibility.answers import LARGEST_PAGE, Answer
from distq.visibility.catalog import open_queue

Keys = Annotated[list[str], Meta(min_length=1, max_length=LARGEST_PAGE)]


class Selection(Answer, kw_only=True, forbid_unknown_fields=True):
    keys: Keys


class Requeue(Selection, kw_only=True):
    ends: list[Annotated[str, Meta(min_length=1)]] | None = None
    """For each key, the id of an end. A job that has been requeued since that end is left alone."""

    def __post_init__(self) -> None:
        if self.ends is not None and len(self.ends) != len(self.keys):
            raise ValueError("ends must have one id for each key")


class NewPriority(Selection, kw_only=True):
    priority: Int32


class NamedQueue(Answer, kw_only=True, forbid_unknown_fields=True):
    queue: str


class DeadKeys(NamedQueue, kw_only=True):
    """Without keys, all the queue's dead ones."""

    keys: Keys | None = None


class Work(Answer, kw_only=True, forbid_unknown_fields=True):
    selector: Annotated[str, Meta(description="Such as customer=acme.")]


class Result(Answer, kw_only=True):
    changed: int
    unchanged: list[str] = []
    """The keys that were not found, or not in a state for it."""


def requeue_jobs(space: Keyspace, chosen: Requeue) -> Result:
    keys = wanted = task_keys(chosen.keys)
    if chosen.ends is not None:
        latest, pairs = latest_among(space, keys), zip(chosen.keys, chosen.ends, strict=True)
        wanted = [key for key, end in pairs if end in latest]
    return _result(keys, requeue(space.client, wanted, partition=space.name) if wanted else [])


def change_priority(space: Keyspace, new: NewPriority) -> Result:
    keys = task_keys(new.keys)
    return _result(keys, set_priority(space.client, keys, new.priority, partition=space.name))


def cancel(space: Keyspace, selection: Selection) -> Result:
    keys = list(dict.fromkeys(map(checked_key, selection.keys)))
    follows_a_hub = space.client.hexists(space.key("meta"), "bridge")
    for key in keys:
        if not issubclass(kind := kind_of_key(key), Workload):
            raise InputError(f"{key} is not a workload")
        if follows_a_hub and not issubclass(kind, Job):  # The work would run on uncounted.
            raise InputError(f"{key} belongs to the hub: delete it there")
    return _result(keys, delete(space.client, keys, partition=space.name))


def revive(client: Client, dead: DeadKeys) -> Result:
    admin = open_queue(client, dead.queue)
    if dead.keys is None:
        return Result(changed=admin.act_on_state("revive", "dead"))
    return _result(dead.keys, admin.act_on_keys("revive", dead.keys).changed)


def set_paused(client: Client, named: NamedQueue, paused: bool) -> Result:
    open_queue(client, named.queue).set_paused(paused)
    return Result(changed=1)


def set_work_paused(space: Keyspace, work: Work, paused: bool) -> Result:
    has_changed = (pause if paused else resume)(space.client, work.selector, partition=space.name)
    return _result([work.selector], [work.selector] if has_changed else [])


def _result(asked: list[str], changed: Collection[str]) -> Result:
    done = set(changed)
    return Result(changed=len(done), unchanged=[key for key in asked if key not in done])
