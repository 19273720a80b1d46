"""From ``submit``'s arguments to a job that is checked and ready to store."""

from __future__ import annotations

import inspect
import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rq import Callback, Queue, Retry
from rq.job import Job, JobStatus

from distq.bridges.rq import hooks
from distq.bridges.rq.job import HELD_ORIGIN, HeldJob
from distq.errors import InputError
from distq.manifests.parsing import parse_document
from distq.manifests.shorthand import Selecting, encode_selector
from distq.profiles.jobs import api
from distq.redis.keyspace import Keyspace

Function = Callable[..., Any] | str

_CALLBACKS = ("on_success", "on_failure", "on_stopped")
_PASSED_ON = ("result_ttl", "ttl", "failure_ttl", "description", "meta", "retry", "webhooks")
_REFUSED = {
    "depends_on": "RQ would enqueue the job by itself, past its quota",
    "repeat": "RQ would run the job again, past its quota",
    "rate_limit": "use a throttle instead",
    "pipeline": "use submit_many instead",
}


@dataclass(frozen=True)
class Gang:
    """Jobs with the same name start together on one pool, once ``size`` of them are submitted."""

    name: str
    size: int


@dataclass(frozen=True, slots=True)
class Submission:
    job: Job
    fields: dict[str, Any]
    """RQ's hash of the job."""
    manifest: dict[str, Any]
    workload: api.Job
    at_front: bool
    unique: bool


def draft(
    space: Keyspace,
    func: Function,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    requests: Mapping[str, str | float] | None = None,
    labels: Mapping[str, str] | None = None,
    namespace: str = "default",
    priority: int = 0,
    pool_selector: Selecting = None,
    tolerations: Sequence[Mapping[str, Any] | str] = (),
    gang: Gang | None = None,
    at_front: bool = False,
    unique: bool = False,
    **options: Any,
) -> Submission:
    try:
        job, link = _rq_job(space, func, args, kwargs, options)
        fields = job.to_dict()
    except InputError:
        raise
    except Exception as error:  # RQ and the serializers raise all kinds.
        raise InputError(f"submit: {error}") from error
    if isinstance(tolerations, str | Mapping) or not (gang is None or isinstance(gang, Gang)):
        raise InputError("submit: tolerations must be a list, and gang a distq.Gang")
    uid = secrets.token_hex(8)
    spec = {
        "requests": requests,
        "priority": priority,
        "poolSelector": encode_selector(pool_selector) or None,
        "tolerations": [
            {"key": t, "operator": "Exists"} if isinstance(t, str) else t for t in tolerations
        ],
        "gang": gang and {"name": gang.name, "size": gang.size},
    }
    metadata = {"name": job.id, "namespace": namespace, "labels": labels, "uid": uid}
    body = {"apiVersion": "distq/v1", "kind": "Job", "metadata": metadata, "spec": spec}
    (manifest,) = parse_document(body, "submit", "the job")
    assert isinstance(manifest.resource, api.Job)
    link |= {name: space.key(name).decode() for name in ("ended", "marker")}
    fields[hooks.FIELD] = json.dumps(link | {"key": manifest.resource.key, "uid": uid})
    return Submission(job, fields, manifest.body, manifest.resource, at_front, unique)


def _rq_job(
    space: Keyspace, func: Any, args: Any, kwargs: Any, options: dict[str, Any]
) -> tuple[Job, dict[str, str]]:
    """RQ's job, with distq's callbacks; and the names of the user's, and of the serializer."""
    if not isinstance(args, list | tuple) or not (kwargs is None or isinstance(kwargs, Mapping)):
        raise InputError("submit: args must be a tuple or a list, and kwargs a dict")
    _check_importable(func, "func")
    serializer, link, callbacks = options.pop("serializer", None), {}, dict[str, Any]()
    for name in _CALLBACKS:
        theirs = options.pop(name, None)
        if theirs is not None:
            theirs = theirs if isinstance(theirs, Callback) else Callback(theirs)
            _check_importable(theirs.func, name)
            link[name] = theirs.name
        callbacks[name] = Callback(f"{hooks.__name__}.{name}", theirs.timeout if theirs else None)
    if serializer is not None:
        link["serializer"] = _dotted(serializer)
    job_id, timeout = options.pop("job_id", None), options.pop("job_timeout", None)
    passed = {name: options.pop(name) for name in _PASSED_ON if name in options}
    for name, value in options.items():
        if value is not None or name not in _REFUSED:
            why = _REFUSED.get(name, "the function's own arguments go in args and kwargs")
            raise InputError(f"submit does not take {name}: {why}")
    if not isinstance(passed.get("retry") or Retry(1), Retry):
        raise InputError("submit: retry must be an rq.Retry")
    queue = Queue(HELD_ORIGIN, space.client, job_class=HeldJob, serializer=serializer)
    job = queue.create_job(
        func,
        args,
        dict(kwargs or {}),
        timeout,
        job_id=job_id,
        status=JobStatus.CREATED,
        **passed,
        **callbacks,
    )
    return job, link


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


def _dotted(serializer: Any) -> str:
    if isinstance(serializer, str) or inspect.ismodule(serializer):
        return str(getattr(serializer, "__name__", serializer))
    kind = serializer if inspect.isclass(serializer) else type(serializer)
    return f"{kind.__module__}.{kind.__qualname__}"
