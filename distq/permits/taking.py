"""From a user's arguments to a permit that has started."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from distq.bridges.registry import BRIDGES
from distq.clock import Duration, seconds
from distq.errors import DistqError, InputError
from distq.model.labels import Labels, as_text, in_context
from distq.model.quantity import parse_cost
from distq.model.share import QUEUE_LABEL
from distq.permits import refusals
from distq.permits.caller import Caller, Grant, Ticket
from distq.permits.requests import Take
from distq.profiles.jobs.api import Permit
from distq.redis.keyspace import Reply
from distq.redis.outage import FAILURES
from distq.store.windows import renew_windows
from distq.tasks.vetting import vet_spec

log = logging.getLogger("distq")

_SHORTEST_LEASE, _LONGEST_LEASE = 0.1, 86400
_FOR_A_CYCLE = 1.0
"""A worker has so many seconds to decide a permit in a share, however short its time-out."""


@dataclass(frozen=True, slots=True)
class Order:
    """What is asked for. Each use of it takes a permit of its own."""

    client: Any
    labels: dict[str, str]
    requests: dict[str, str]
    priority: int
    share: str | None
    timeout: float
    lease: float
    namespace: str
    partition: str
    pool: str | None
    preemptible: bool


def order_of(
    client: Any,
    labels: Labels | None,
    requests: Mapping[str, str | float] | None,
    priority: int,
    share: str | None,
    timeout: Duration | None,
    lease: Duration,
    *others: Any,
) -> Order:
    """``others`` are the rest of an order's fields."""
    try:
        wait = math.inf if timeout is None else seconds(timeout, "timeout")
        length = seconds(lease, "lease")
    except (TypeError, ValueError) as error:
        raise InputError(f"permit: {error}") from None
    if not _SHORTEST_LEASE <= length <= _LONGEST_LEASE:
        raise InputError(f"permit: lease must be from {_SHORTEST_LEASE} s to a day, not {lease!r}")
    amounts = {} if requests is None else {r: str(n) for r, n in parse_cost(requests).items()}
    order = Order(client, as_text(labels), amounts, priority, share, wait, length, *others)
    for name in ("share", "pool"):
        if (value := getattr(order, name)) is not None and not (isinstance(value, str) and value):
            raise InputError(f"permit: {name} must be the name of one, not {value!r:.60}")
    if type(priority) is not int or not isinstance(order.namespace, str):
        raise InputError("permit: priority must be a whole number, and namespace some text")
    return order


async def take(caller: Caller, order: Order, when_waiting: Callable[[], None]) -> Ticket:
    """Return a ticket that has its grant. ``when_waiting`` is called if that takes a wait."""
    began, request = time.monotonic(), _request(caller, order)
    ticket = Ticket(request.key, order.lease, caller.space.runtime)
    ticket.labels = request.spec.get("labels")
    caller.expect(ticket)
    try:
        while not await _ask(caller, order, request, ticket):
            when_waiting()
            deadline = began + max(order.timeout, _FOR_A_CYCLE * ticket.by_cycle)
            while not (ticket.grant or ticket.is_dropped) and time.monotonic() < deadline:
                await ticket.signal.wait(deadline - time.monotonic())
            if ticket.grant or (time.monotonic() >= deadline and caller.stop_waiting(ticket)):
                break
            if time.monotonic() >= deadline:
                obstacle = (await caller.give_up(ticket.key, None)).get("obstacle")
                raise refusals.throttled(obstacle or {"why": "share" if order.share else "behind"})
    except (*FAILURES, DistqError):
        if caller.stop_waiting(ticket) is None:  # Whatever is stored of it goes when it is granted.
            raise
    except BaseException:
        grant = caller.stop_waiting(ticket)
        await caller.space.runtime.clean_up(partial(_give_up, caller, ticket.key, grant))
        raise
    return ticket


async def _give_up(caller: Caller, key: str, grant: Grant | None) -> None:
    try:
        await caller.give_up(key, grant)
    except (*FAILURES, DistqError) as error:
        log.warning("could not give back %s: %s", key, error)


async def _ask(caller: Caller, order: Order, request: Take, ticket: Ticket) -> bool:
    """Return whether the permit has started. Otherwise it waits."""

    async def undo(reply: Reply) -> None:
        await _give_up(caller, ticket.key, msgspec.convert(reply.data.get("grant"), Grant | None))

    while True:
        await _vet(caller, order, request)
        sent_at = time.monotonic()
        try:
            reply = await caller.call(request, undo)
        except UnicodeEncodeError as error:
            raise InputError(f"permit: a label is not valid text: {error}") from None
        if "grant" in reply:
            if not caller.take_grant(grant := Grant(**reply["grant"]), sent_at):
                await _give_up(caller, ticket.key, grant)  # It has been granted twice.
            return True
        if "arrival" in reply:
            request.arrival, request.since = reply["arrival"], reply["since"]
            caller.note_waiting(ticket, reply)
            return False
        if "renewals" in reply:
            await renew_windows(caller.space, **reply["renewals"])
            request.has_renewed = True
            continue
        if "names" not in reply:
            raise (
                refusals.refused(reply)
                if "refused" in reply
                else refusals.throttled(reply["obstacle"])
            )
        caller.memory.learn(reply["names"], reply["counts"])


def _request(caller: Caller, order: Order) -> Take:
    labels, within = {**in_context.get(), **order.labels}, None
    for bridge in BRIDGES:
        if (job := bridge.running_here(order.client)) is not None:
            labels, within = (
                {**job.labels, **labels},
                job.key if job.partition == order.partition else None,
            )
    if order.share:
        labels[QUEUE_LABEL] = order.share
    fields = {"labels": labels, "requests": order.requests, "priority": order.priority}
    spec: dict[str, Any] = {name: value for name, value in fields.items() if value}
    if order.preemptible and QUEUE_LABEL in labels:
        spec["preemptible"] = True
    key = f"{Permit.kind}/{order.namespace}/{caller.name}-{next(caller.numbers)}"
    lease = math.ceil(order.lease * 1000)
    return Take(key, spec, caller.name, lease, "", order.timeout > 0, order.pool, within)


async def _vet(caller: Caller, order: Order, request: Take) -> None:
    """Check the request by the names that this process remembers, which the script confirms."""
    try:
        vet_spec(names := caller.memory.names, Permit, order.namespace, request.spec)
    except InputError:
        # No partition has this version, so the script only says which names it has.
        reply = await caller.call(msgspec.structs.replace(request, names="?", spec={}, key=""))
        names = caller.memory.learn(reply["names"], reply["counts"])
        vet_spec(names, Permit, order.namespace, request.spec)
    request.names = names.version
