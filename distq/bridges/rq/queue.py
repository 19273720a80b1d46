"""``distq.Queue``: an RQ queue whose jobs wait for their quotas."""

from __future__ import annotations

import copy
import copyreg
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cache, cached_property
from typing import Any
from urllib.parse import unquote

import redis
import rq
from rq.exceptions import NoSuchJobError
from rq.job import Job, JobStatus
from rq.utils import now, utcformat

from distq.bridges.registry import open_partition
from distq.bridges.rq import hooks
from distq.bridges.rq.adapting import adapt, django_settings, waits_for_commit
from distq.bridges.rq.drafting import Submission, describe
from distq.bridges.rq.job import HeldJob, as_held
from distq.bridges.rq.labelling import bequeath, inherited
from distq.bridges.rq.names import held_key, intake_of, own_prefix, text
from distq.bridges.rq.requests import Booking, TakeOff
from distq.bridges.rq.storing import new_booking, rehearse, store
from distq.bridges.rq.traces import add_trace
from distq.bridges.rq.vetting import as_input_errors, options_in, vet_arguments
from distq.errors import InputError
from distq.model.labels import Labels, as_text, in_context
from distq.model.spelling import did_you_mean
from distq.redis.keyspace import Keyspace
from distq.store.partition import DEFAULT_PARTITION
from distq.tasks.changing import TASKS_PER_CALL

_DEFAULTS = {
    "requests": None,
    "labels": None,
    "priority": 0,
    "namespace": "default",
    "partition": DEFAULT_PARTITION,
    "share": None,
    "preemptible": False,
}
_STEPS_OF_AN_END = 32  # More than a worker has between counting a run and enqueuing the next.
_COUNTS_OF_RUNS = ("failed_job_count",), ("successful_job_count",)
_IN_SPEC = {"pool_selector": "poolSelector", "share": "labels"}


class Queue(rq.Queue):
    """An ``rq.Queue`` whose jobs are held until their throttles have room, and so has any pool
    that is declared for this queue.

    Besides RQ's arguments it takes ``requests``, ``labels``, ``priority``, ``share``,
    ``preemptible``, ``namespace`` and ``partition``, which are the defaults of its jobs. One job's
    own go in ``meta={"distq": {...}}``.
    """

    connection: Any
    _context: Mapping[str, str] | None = None
    """On a copy whose job waits for a commit: the labels of the place where it was enqueued."""
    _booking: Booking | None = None
    """On such a copy: the job's place in its backlogs."""

    def __new__(cls, *arguments: Any, **options: Any) -> Queue:
        from_django = "commit_mode" in options or "autocommit" in options
        own: type = cls
        return super().__new__(_with_django(own) if from_django else cls)

    def __init__(
        self,
        name: str = "default",
        connection: redis.Redis | None = None,
        *arguments: Any,
        requests: Mapping[str, str | float] | None = None,
        labels: Labels | None = None,
        priority: int = 0,
        namespace: str = "default",
        partition: str = DEFAULT_PARTITION,
        share: str | None = None,
        preemptible: bool = False,
        **options: Any,
    ) -> None:
        vet_arguments(options, _DEFAULTS)
        super().__init__(name, connection, *arguments, **options)
        if isinstance(connection, redis.RedisCluster):
            raise InputError("RQ does not run on Redis Cluster")
        own = requests, labels, priority, namespace, partition, share, preemptible
        self._defaults: dict[str, Any] = dict(zip(_DEFAULTS, own, strict=True))
        self._defaults |= _django_defaults(name)
        self._partition = self._defaults.pop("partition")
        self._defaults = {n: value for n, value in self._defaults.items() if value != _DEFAULTS[n]}

    @cached_property
    def _space(self) -> Keyspace:
        return open_partition(self.connection, self._partition)

    # The ways in. RQ's other calls all end in one of these.

    def create_job(self, *arguments: Any, **options: Any) -> Job:
        with as_input_errors():
            job = super().create_job(*arguments, **options)
        if not self._is_async:
            return job
        held = as_held(job)
        held.is_new = True
        held.generated_id = None if options.get("job_id") or len(arguments) > 9 else held.id
        return held

    def enqueue_call(self, *arguments: Any, **options: Any) -> Job:
        if not waits_for_commit(self):
            return super().enqueue_call(*arguments, **options)
        # A refusal after the commit would leave the database's rows without their job.
        later, double = copy.copy(self), copy.copy(self)
        vars(double)["enqueue_job"] = lambda job, pipeline, **more: double._rehearse(job, **more)
        later._booking = double._booking = new_booking(1)
        rq.Queue.enqueue_call(double, *arguments, **options)
        later._context = in_context.get()
        return super(Queue, later).enqueue_call(*arguments, **options)

    def enqueue_job(
        self, job: Job, pipeline: Any = None, at_front: bool = False, unique: bool = False
    ) -> Job:
        if not self._is_async:
            self._rehearse(job, at_front, unique)
            return super().enqueue_job(job, pipeline, at_front, **_if_unique(unique))
        add_trace(job, self.name, "enqueue_job")
        return self._hold(
            [self._submission(job, pipeline, at_front=at_front, unique=unique)], pipeline
        )[0]

    def enqueue_many(
        self, job_datas: Iterable[Any], pipeline: Any = None, group_id: str | None = None
    ) -> list[Job]:
        job_datas, submissions = list(job_datas), dict[str, Submission]()
        for data in job_datas:
            options = data._asdict()
            at_front = options.pop("at_front")
            job = self.create_job(**options, group_id=group_id)
            if job.id in submissions:
                raise InputError(f"the job id {job.id} appears more than once")
            add_trace(job, self.name, "_enqueue_job")
            submissions[job.id] = self._submission(job, pipeline, at_front=at_front)
        if not self._is_async:
            rehearse(self._space, list(submissions.values()))
            return super().enqueue_many(job_datas, pipeline, group_id)
        jobs = self._hold(list(submissions.values()), pipeline)
        # As RQ orders them: those without dependencies, the deferred ones, and the rest.
        return sorted(
            jobs, key=lambda j: (bool(j._dependency_ids), j._status != JobStatus.DEFERRED)
        )

    def schedule_job(
        self, job: Job, datetime: datetime, pipeline: Any = None, unique: bool = False
    ) -> Job:
        if not self._is_async:
            self._rehearse(job, unique=unique, at=datetime)
        if not self._is_async or _records_an_end(pipeline):
            return super().schedule_job(job, datetime, pipeline, **_if_unique(unique))
        add_trace(job, self.name, "schedule_job", datetime)
        submission = self._submission(job, pipeline, unique=unique)
        if submission.max_delay and not submission.again:
            raise InputError("enqueue: debounce does not go with a time or a gang")
        submission.at, submission.max_delay = datetime, None
        return self._hold([submission], pipeline)[0]

    def _enqueue_job(
        self, job: Job, pipeline: Any = None, at_front: bool = False, unique: bool = False
    ) -> Job:
        is_intake = self.name.startswith("distq.") and bool(hooks.read_link(job))
        if not self._is_async or is_intake or _records_an_end(pipeline):
            return super()._enqueue_job(job, pipeline, at_front, **_if_unique(unique))
        add_trace(job, self.name, "_enqueue_job")
        submission = self._submission(job, pipeline, at_front=at_front, unique=unique)
        submission.ignores_dependencies, submission.at, submission.changes = True, None, []
        submission.max_delay = None
        return self._hold([submission], pipeline, self._space_of(job))[0]

    def run_sync(self, job: Job) -> Job:
        bequeath(job, self._options(job, is_new=True).get("labels", {}))
        token = hooks.parent.set(job)
        try:
            return super().run_sync(job)
        finally:
            hooks.parent.reset(token)

    # What is on it: the admitted jobs, and then the held ones in order of arrival. The held ones
    # are read first, so that one that is admitted meanwhile is not missed.

    @property
    def count(self) -> int:
        with self.connection.pipeline(transaction=False) as pipeline:
            return int(sum(pipeline.zcard(self._held_key).llen(self.key).execute()))

    def get_job_ids(self, offset: int = 0, length: int = -1) -> list[str]:
        if length == 0:
            return []
        is_from_front = offset >= 0 and length > 0
        last = offset + length - 1 if is_from_front else -1
        with self.connection.pipeline(transaction=False) as pipeline:
            pipeline.zrange(self._held_key, 0, last).lrange(self.key, 0, last)
            held, released = pipeline.execute()
        ids = list(dict.fromkeys(released + held))
        end = (offset + length if length > 0 else length + 1) or None
        return [job_id.decode() for job_id in ids[offset:end]]

    def get_job_position(self, job_or_id: Job | str) -> int | None:
        job_id = job_or_id if isinstance(job_or_id, str) else job_or_id.id
        with self.connection.pipeline(transaction=False) as pipeline:
            pipeline.lpos(self.key, job_id).llen(self.key).zrank(self._held_key, job_id)
            position, released, rank = pipeline.execute()
        return position if rank is None else released + rank  # type: ignore[no-any-return]

    def fetch_job(self, job_id: str) -> Job | None:
        try:
            job = self.job_class.fetch(job_id, self.connection, self.serializer)
        except NoSuchJobError:
            self.remove(job_id)
            return None
        link = hooks.read_link(job)
        is_waiting_elsewhere = (job.origin, link.get("queue")) == (
            intake_of(self._space),
            self.name,
        )
        if job.origin != self.name and not is_waiting_elsewhere:
            return None
        if "partition" in link:
            held = as_held(job)
            held.unwrap_callbacks(link)
            held.note_stored(self._space_named(link), link["key"], job.to_dict())
        return job

    def remove(self, job_or_id: Job | str, pipeline: Any = None) -> Any:
        job_id = job_or_id if isinstance(job_or_id, str) else job_or_id.id
        request = TakeOff(own_prefix(), [job_id], self.name)
        if pipeline is not None:
            self._space.send_in(pipeline, request)
            return super().remove(job_id, pipeline)
        return self._space.send(request).data["count"] + super().remove(job_id)

    def empty(self) -> int:
        deleted = 0
        while ids := self.connection.zrange(self._held_key, 0, TASKS_PER_CALL - 1):
            request = TakeOff(own_prefix(), list(map(text, ids)), self.name, delete=True)
            deleted += self._space.send(request).data["count"]
        return deleted + int(super().empty())  # type: ignore[no-untyped-call]

    @property
    def _held_key(self) -> bytes:
        return held_key(self._space, self.name)

    def _options(self, job: Job, *, is_new: bool) -> dict[str, Any]:
        """Those that the queue or the job names. Only a new job is labelled by its surroundings."""
        if (
            job.key_for("") != f"{own_prefix()}:job:"
            or self.redis_queue_namespace_prefix != rq.Queue.redis_queue_namespace_prefix
        ):
            raise InputError("a class with its own key prefix is not supported: set RQ_KEY_PREFIX")
        own = options_in(job.meta)
        options = self._defaults | dict(own)
        if self._defaults.get("requests") and isinstance(own.get("requests"), Mapping):
            options["requests"] = {**self._defaults["requests"], **own["requests"]}
        labels = as_text(self._defaults.get("labels"))
        if is_new:
            context = in_context.get() if self._context is None else self._context
            labels = {**inherited(self.connection), **labels, **context}
        options.pop("labels", None)
        labels |= as_text(own.get("labels"))
        return options | {"labels": labels} if labels else options

    def _rehearse(
        self, job: Job, at_front: bool = False, unique: bool = False, at: datetime | None = None
    ) -> None:
        """Raise whatever storing the job would, and change nothing."""
        submission = self._submission(copy.copy(job), None, at_front=at_front, unique=unique)
        submission.at = at or submission.at
        rehearse(self._space, [submission], self._booking)

    def _submission(
        self, job: Job, pipeline: Any, *, at_front: bool = False, unique: bool = False
    ) -> Submission:
        is_new = isinstance(job, HeldJob) and job.is_new
        link = {} if is_new else hooks.read_link(job)
        again = not is_new and self._is_stored(job, pipeline)
        options = self._options(job, is_new=not (again and "key" in link))
        if again and "key" in link:
            options.setdefault("namespace", link["key"].split("/")[1])
        job.enqueue_at_front = at_front or job.enqueue_at_front
        submission = describe(job, "enqueue", self.name, **options)
        submission.is_named = not is_new or job.id != getattr(job, "generated_id", None)
        submission.again, submission.earlier_link, submission.unique = again, link, unique
        submission.changes = [_IN_SPEC.get(name, name) for name in options if again]
        if unique and not submission.is_named:
            raise InputError("unique=True requires an explicit job_id")
        if unique and (job._dependency_ids or submission.concurrency):
            other = "job dependencies" if job._dependency_ids else "rate-limited jobs"
            raise InputError(f"unique=True is not supported with {other}")
        job.origin, job.enqueued_at = self.name, now()
        job.timeout = job.timeout or self._default_timeout
        return submission

    def _is_stored(self, job: Job, pipeline: Any) -> bool:
        """Whether the record with its id is its own. The pipeline may be about to save one."""
        created_at = text(self.connection.hget(job.key, "created_at"))
        return created_at == utcformat(job.created_at) if created_at else pipeline is not None

    def _hold(
        self, submissions: list[Submission], pipeline: Any, space: Keyspace | None = None
    ) -> list[Job]:
        if any(submission.unique for submission in submissions):
            pipeline = None  # As in RQ: the caller has to learn of a duplicate at once.
        return store(
            space or self._space, submissions, pipeline, replace=True, booking=self._booking
        )

    def _space_of(self, job: Job) -> Keyspace:
        return self._space_named(hooks.read_link(job))

    def _space_named(self, link: Mapping[str, Any]) -> Keyspace:
        """A worker's queue knows no partition, so a job's link is what counts."""
        name = unquote(link["partition"]) if "partition" in link else self._partition
        return self._space if name == self._partition else open_partition(self.connection, name)


def _records_an_end(pipeline: Any) -> bool:
    """Whether an RQ worker is recording a run's end in it, and so is retrying or repeating the job.
    distq follows that by itself. A worker has counted the run in it just before.
    """
    commands = getattr(pipeline, "command_stack", ())[-_STEPS_OF_AN_END:]
    return any(command[2:3] in _COUNTS_OF_RUNS for command, _ in commands)


def _if_unique(unique: bool) -> dict[str, bool]:
    return {"unique": True} if unique else {}  # An older RQ has no such argument.


class _ForDjango(type):
    """Such a class has no name to be pickled by, which ``SpawnWorker`` needs. A work horse is in no
    request, and so does with the class that it was made from.
    """


copyreg.pickle(_ForDjango, lambda made: (copy.copy, (made.__bases__[0],)))


@cache
def _with_django(own: type) -> type[Queue]:
    """django-rq expects its own class, which waits for the database's transaction to commit."""
    from django_rq.queues import DjangoRQ

    made: Any = own if issubclass(own, DjangoRQ) else _ForDjango(own.__name__, (own, DjangoRQ), {})
    return made  # type: ignore[no-any-return]


def _django_defaults(name: str) -> dict[str, Any]:
    """``RQ_QUEUES[name]["DISTQ"]``, if django-rq is in use."""
    entry = django_settings(name)
    vet_arguments(entry.keys() - {"DISTQ"}, ["DISTQ"])
    defaults = dict(entry.get("DISTQ", {}))
    for unknown in defaults.keys() - {*_DEFAULTS}:
        known = ", ".join(_DEFAULTS) + did_you_mean(unknown, _DEFAULTS)
        raise InputError(f'RQ_QUEUES["{name}"]["DISTQ"] takes only {known}')
    return defaults


adapt(Queue)
