"""From a user's arguments to a job that is checked and ready to store."""

from __future__ import annotations

import inspect
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from rq import Callback, Queue, Repeat, Retry
from rq.job import Job, JobStatus
from rq.serializers import DefaultSerializer

from distq.bridges.rq.job import HeldJob
from distq.bridges.rq.labelling import inherited
from distq.bridges.rq.names import HELD_ORIGIN
from distq.bridges.rq.traces import add_trace
from distq.clock import Duration
from distq.errors import InputError
from distq.manifests.parsing import parse_document
from distq.manifests.shorthand import Selecting, encode_selector
from distq.model.labels import as_text, in_context
from distq.model.share import QUEUE_LABEL
from distq.model.spelling import did_you_mean
from distq.profiles.jobs import api
from distq.tasks.vetting import debouncing

Function = Callable[..., Any] | str

OWN_OPTIONS = (
    *("requests", "labels", "namespace", "priority"),
    *(
        "pool_selector",
        "tolerations",
        "gang",
        "at",
        "share",
        "preemptible",
        "debounce",
        "max_delay",
    ),
)
_CALLBACKS = ("on_success", "on_failure", "on_stopped")
_PASSED_ON = (
    *("result_ttl", "ttl", "failure_ttl", "description", "meta"),
    *("retry", "webhooks", "depends_on", "repeat", "rate_limit"),
)


@dataclass(frozen=True)
class Gang:
    """Jobs with the same name start together on one pool, once ``size`` of them are submitted."""

    name: str
    size: int


@dataclass(slots=True)
class Submission:
    job: Job
    workload: api.Job
    at: datetime | timedelta | None = None
    concurrency: int | None = None
    """That of its ``RateLimit``."""
    max_delay: int | None = None
    """In milliseconds. It is set if the job is debounced by ``at``."""
    serializer: str | None = None
    is_named: bool = False
    unique: bool = False
    ignores_dependencies: bool = False
    again: bool = False
    changes: list[str] = field(default_factory=list)
    """``NewJob`` explains these two."""
    earlier_link: dict[str, Any] = field(default_factory=dict)
    fields: dict[str, Any] | None = None
    """RQ's hash of the job, if it has been worked out already."""


def draft(
    client: Any,
    func: Function,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    at_front: bool = False,
    unique: bool = False,
    serializer: Any = None,
    **options: Any,
) -> Submission:
    """From ``submit``'s arguments."""
    own = {name: options.pop(name) for name in OWN_OPTIONS if name in options}
    own["labels"] = {**inherited(client), **in_context.get(), **as_text(own.get("labels"))}
    is_named = options.get("job_id") is not None
    try:
        queue = Queue(HELD_ORIGIN, client, job_class=HeldJob, serializer=serializer)
        job = _rq_job(queue, func, args, kwargs, options)
        job.enqueue_at_front = job.enqueue_at_front or at_front or None
        add_trace(job, HELD_ORIGIN, "enqueue_job")
        submission = describe(job, "submit", **own)
        submission.fields = job.to_dict()
    except InputError:
        raise
    except Exception as error:  # RQ and the serializers raise all kinds.
        raise InputError(f"submit: {error}") from error
    submission.is_named, submission.unique = is_named, unique
    return submission


def describe(
    job: Job,
    caller: str,
    queue: str | None = None,
    *,
    requests: Mapping[str, str | float] | None = None,
    labels: Mapping[str, str] | None = None,
    namespace: str = "default",
    priority: int = 0,
    pool_selector: Selecting = None,
    tolerations: Sequence[Mapping[str, Any] | str] = (),
    gang: Gang | Mapping[str, Any] | None = None,
    at: datetime | timedelta | None = None,
    share: str | None = None,
    preemptible: bool = False,
    debounce: Duration | None = None,
    max_delay: Duration | None = None,
) -> Submission:
    """Check distq's own options for one of RQ's jobs."""
    is_list = isinstance(tolerations, Iterable) and not isinstance(tolerations, str | Mapping)
    if not (is_list and isinstance(gang, Gang | Mapping | None)):
        raise InputError(f"{caller}: tolerations must be a list, and gang a distq.Gang")
    if not isinstance(at, datetime | timedelta | None):
        raise InputError(f"{caller}: at must be a datetime or a timedelta, not {at!r}")
    if not all(isinstance(job_id, str) for job_id in job._dependency_ids):
        raise InputError(f"{caller}: depends_on takes jobs or their ids")
    if gang is not None and job.repeats_left:
        raise InputError(f"{caller}: a gang's members cannot repeat, as each would do so alone")
    longest = None
    if debounce is not None or max_delay is not None:
        if at is not None or gang is not None:
            raise InputError(f"{caller}: debounce does not go with a time or a gang")
        quiet, longest = debouncing(caller, debounce, max_delay)
        at = timedelta(milliseconds=quiet)
    if share is not None:
        if not (isinstance(share, str) and share):
            raise InputError(f"{caller}: share must be the name of one, not {share!r:.60}")
        labels = {**(labels or {}), QUEUE_LABEL: share}
    concurrency = getattr(job, "rate_limit_concurrency", None) or 0
    if concurrency > 0:  # A negative one is distq's own gate.
        labels = {**(labels or {}), rate_limit_label(concurrency): str(job.rate_limit_key)}
    spec = {
        "requests": requests,
        "priority": priority,
        "poolSelector": encode_selector(pool_selector) or None,
        "tolerations": [
            {"key": t, "operator": "Exists"} if isinstance(t, str) else t for t in tolerations
        ],
        "gang": vars(gang) if isinstance(gang, Gang) else gang,
        "queue": queue,
        "atFront": job.enqueue_at_front or None,
        "preemptible": None if preemptible is False else preemptible,
    }
    uid = secrets.token_hex(4)
    metadata = {"name": job.id, "namespace": namespace, "labels": labels or None, "uid": uid}
    body = {"apiVersion": "distq/v1", "kind": "Job", "metadata": metadata, "spec": spec}
    (manifest,) = parse_document(body, caller, "the job")
    assert isinstance(manifest.resource, api.Job)
    limit = concurrency if concurrency > 0 else None
    return Submission(job, manifest.resource, at, limit, longest, serializer_name(job))


def rate_limit_label(concurrency: int) -> str:
    return f"distq/rate-limit-{concurrency}"


def _rq_job(queue: Queue, func: Any, args: Any, kwargs: Any, options: dict[str, Any]) -> Job:
    if not isinstance(args, list | tuple) or not (kwargs is None or isinstance(kwargs, Mapping)):
        raise InputError("submit: args must be a tuple or a list, and kwargs a dict")
    _check_importable(func, "func")
    job_id, timeout = options.pop("job_id", None), options.pop("job_timeout", None)
    known = *OWN_OPTIONS, *_PASSED_ON, *_CALLBACKS, "job_id", "job_timeout", "partition"
    for name in options.keys() - {*_PASSED_ON, *_CALLBACKS}:
        why = "the function's own arguments go in args and kwargs"
        raise InputError(f"submit does not take {name}: {why}{did_you_mean(name, known)}")
    passed = {name: value for name, value in options.items() if value is not None}
    for name in passed.keys() & _CALLBACKS:
        if not isinstance(passed[name], Callback):
            passed[name] = Callback(passed[name])
        _check_importable(passed[name].func, name)
    for name, kind in (("retry", Retry), ("repeat", Repeat)):
        if passed.get(name) and not isinstance(passed[name], kind):
            raise InputError(f"submit: {name} must be an rq.{kind.__name__}")
    return queue.create_job(
        func, args, dict(kwargs or {}), timeout, job_id=job_id, status=JobStatus.CREATED, **passed
    )


def _check_importable(function: Function, what: str) -> None:
    if isinstance(function, str):
        if "." not in function or not all(part.isidentifier() for part in function.split(".")):
            raise InputError(
                f"submit: {what}: {function!r} is not a dotted name, such as tasks.train"
            )
    elif (
        "<" in getattr(function, "__qualname__", "")
        or getattr(function, "__module__", "") == "__main__"
    ):
        raise InputError(
            f"submit: {what}: a worker cannot import a lambda, a local function or one in __main__"
        )
    elif what != "func" and inspect.iscoroutinefunction(function):
        raise InputError(f"submit: {what}: RQ does not run coroutines as callbacks")


def serializer_name(job: Job) -> str | None:
    """None for RQ's default."""
    serializer: Any = job.serializer
    if serializer is DefaultSerializer:
        return None
    if inspect.ismodule(serializer):
        return serializer.__name__
    kind = serializer if inspect.isclass(serializer) else type(serializer)
    return f"{kind.__module__}.{kind.__qualname__}"
