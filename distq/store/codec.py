"""What is stored, as bytes. Manifests and decisions are msgpack; what Lua reads is JSON."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote, unquote

import msgpack
import msgspec
from msgspec.structs import replace

from distq.cache.undecodable import UndecodableRow
from distq.errors import InputError
from distq.limits.accounts import Account
from distq.limits.cohort import Quota
from distq.limits.ledger import NO_ALLOCATION, Allocation, Wait
from distq.manifests.kinds import convert, kind_of_key
from distq.model.decision import Decision
from distq.model.quantity import UNIT, Amounts, Charges
from distq.model.rate import RATE
from distq.model.resource import Resource
from distq.model.share import ClusterQueue, CohortPolicy
from distq.model.workload import Workload

EncodedAmounts = dict[str, str]
EncodedCharges = dict[str, EncodedAmounts]

Parsed = dict[bytes, Resource]
"""Objects by their packed manifests."""

_LAST_MS = 10**14 - 1  # The year 5138, and the most that Lua's JSON keeps exact.

_RANK_WIDTH = 22
_OUTSIDE = {"reason": "OutsideQuota", "message": "it started without being admitted"}

_pack = msgspec.msgpack.Encoder().encode
# Not strict, because amounts are stored as decimal strings.
_allocations = msgspec.json.Decoder(Allocation, strict=False)
_decisions = msgspec.msgpack.Decoder(Decision, strict=False)
_usage = msgspec.json.Decoder(
    dict[str, dict[str, Annotated[str, msgspec.Meta(pattern=r"^[0-9]+\Z")]]]
)


class Row(msgspec.Struct, gc=False):
    """One key's stored state. A part that is absent, or does not decode, is empty."""

    key: str
    version: str
    packed: bytes
    """The manifest. It is left out of a row whose object has not changed."""
    resource: Resource | None = None
    decision: Decision | None = None
    allocation: Allocation = NO_ALLOCATION
    problems: dict[str, str] | None = None
    """What is wrong with each of "manifest", "decision" and "claim" that does not decode."""

    def manifest(self) -> dict[str, Any]:
        return _manifest_of(self.key, self.packed)

    def undecodable(self) -> UndecodableRow | None:
        if not self.problems:
            return None
        problems = (
            f"its stored {part} does not decode: {why}" for part, why in self.problems.items()
        )
        return UndecodableRow(known_kind(self.key), "; ".join(problems), self.resource)


def known_kind(key: str) -> type[Resource] | None:
    return _kind_called(key.partition("/")[0])


@lru_cache(maxsize=256)
def _kind_called(name: str) -> type[Resource] | None:
    try:
        return kind_of_key(name)
    except InputError:
        return None


def decode_rows(
    blobs: list[bytes], *, whole: bool = True, parsed: Parsed | None = None
) -> Iterator[Row]:
    """The rows that ``rows.lua`` has attached. Unless ``whole``, some may lack their manifests."""
    parts = iter(blobs)
    for key, version, packed, decision, allocation in zip(*[parts] * 5, strict=True):
        row = Row(key.decode(errors="backslashreplace"), version.decode(errors="replace"), packed)
        # Whatever a decoder raises, the fault is this one row's.
        try:
            if packed or (whole and version and not has_no_cycle(row.version)):
                known = parsed and parsed.pop(packed, None)
                row.resource = known or decode_resource(row.key, packed)
        except Exception as error:
            _note_problem(row, "manifest", error)
        try:
            if decision and not has_no_cycle(row.version):
                row.decision = _decode_decision(decision)
        except Exception as error:
            _note_problem(row, "decision", error)
        try:
            row.allocation = _allocations.decode(allocation) if allocation else NO_ALLOCATION
        except Exception as error:
            _note_problem(row, "claim", error)
        try:
            if isinstance(row.resource, Workload) and has_no_cycle(row.version):
                _add_state_of_task(row, row.resource, decision)
        except Exception as error:
            row.resource = None
            _note_problem(row, "manifest", error)
        yield row


def has_no_cycle(version: str) -> bool:
    """Whether a row is that of a task which scripts admit by themselves."""
    return version.startswith("t")


def decode_resource(key: str, packed: bytes) -> Resource:
    if (kind := known_kind(key)) is None:
        raise ValueError("distq does not know its kind")
    resource = convert(kind, _manifest_of(key, packed))
    if resource.key != key:
        raise ValueError(f"it is that of {resource.key}")
    return resource


def _manifest_of(key: str, packed: bytes) -> dict[str, Any]:
    """A script writes JSON, and for a task only its spec."""
    is_json, kind = packed.startswith(b"{"), known_kind(key)
    body: dict[str, Any] = msgspec.json.decode(packed) if is_json else msgpack.unpackb(packed)
    if is_json and "kind" not in body and kind and issubclass(kind, Workload):
        return kind.manifest_of_task(key, body["spec"] or {})
    return body


def _decode_decision(packed: bytes) -> Decision:
    if packed.startswith(b"{"):
        return msgspec.json.decode(packed, type=Decision, strict=False)
    return _decisions.decode(packed)


def _add_state_of_task(row: Row, workload: Workload, turn: bytes) -> None:
    """Give a task that needs no cycle the decision or the wait that a cycle would have stored."""
    task = msgspec.json.decode(row.packed)
    decision = Decision("scheduled", "Released", clusters=(task.get("pool", ""),))
    demand = workload.demand(decision)
    if (place := task.get("place")) is not None:
        words = place["path"].split()[1:]
        wait = Wait(
            requested={word: demand | {RATE: UNIT} for word in words if "Throttle/" in word[:16]},
            cluster_kinds=("Pool",) if "has_pool" in place else (),
            rank=place["order"][:_RANK_WIDTH],
            since=place["since"],
            turn=int(float(turn or 0)),
            queue=next((queue_of(word) for word in words if word.startswith("Queue/")), ""),
            is_behind="is_behind" in task,
            on_pool={word: demand for word in words if word.startswith("Pool/")},
        )
        row.allocation = Allocation(wait=wait)
    elif task.get("state") != "held":  # Its claim may be lost, and a repair goes by this.
        row.decision = replace(decision, held=demand, **(_OUTSIDE if "outside" in task else {}))
        if task.get("state") == "admitted" and "queue" not in task:
            message = task.get("error", "its pool has too few free devices")
            row.decision = replace(row.decision, reason="DeliveryFailed", message=message)


def queue_of(account: str) -> str:
    """Return the queue's name in a queue account: see ``limits/lua/lib/slots.lua``."""
    return unquote(account.rpartition(":")[2])


def _note_problem(row: Row, part: str, error: Exception) -> None:
    row.problems = (row.problems or {}) | {
        part: (str(error) or "it is not msgpack")[:200].rstrip(".")
    }


def pack_manifest(body: dict[str, Any]) -> bytes:
    return _pack(body)


def pack_decision(decision: Decision) -> bytes:
    try:
        return msgspec.msgpack.encode(decision)
    except OverflowError:  # An amount of over 64 bits is stored as text.
        return bytes(msgpack.packb(msgspec.to_builtins(decision), default=str))


def encode_amounts(amounts: Amounts) -> EncodedAmounts:
    return {resource: str(amount) for resource, amount in amounts.items()}


def encode_charges(charges: Charges) -> EncodedCharges:
    encoded: EncodedCharges = {}
    last, text = None, EncodedAmounts()
    for account, amounts in charges.items():
        if amounts is not last:  # A workload is charged the same to each of its throttles.
            last, text = amounts, encode_amounts(amounts)
        encoded[account] = text
    return encoded


def encode_account(account: Account) -> str:
    """As ``ledger.lua`` has it."""
    steps: list[tuple[object, ...]] = []
    if account.queue is not None:
        limits = encode_amounts(account.schedule.steps[0].limits)
        return msgspec.json.encode(
            [(0, limits, account.type, _encode_quota(account.queue))]
        ).decode()
    common: dict[str, object] = {"meters": account.schedule.meters}
    if account.shares:
        common["shares"] = {quote(team, safe=""): part for team, part in account.shares.items()}
    for step in account.schedule.steps:
        rates = common | {"limits": step.rates}
        more: list[object] = [account.type, rates if account.schedule.meters else False]
        if account.options and not steps:
            more.append(account.options)
        elif not account.schedule.meters:
            more = [] if steps else [account.type]
        if step.start <= _LAST_MS:
            steps.append((step.start, encode_amounts(step.limits), *more))
    return msgspec.json.encode(steps).decode()


def _encode_quota(queue: ClusterQueue) -> dict[str, object]:
    """As ``share.lua`` has it."""
    quota, reclaims = Quota.of(queue.spec), queue.spec.preemption.reclaim_within_cohort != "Never"
    lends = quota.nominal | quota.lending_limits
    return {
        "cohort": queue.cohort_key,
        "nominal": encode_amounts(quota.nominal),
        "lends": encode_amounts(lends if queue.is_active else dict.fromkeys(lends, 0)),
        "flavors": queue.spec.flavors,
        "reclaims": queue.is_active and reclaims,
        "allows_unlisted": queue.allows_unlisted,
    }


def encode_cohort(cohort: CohortPolicy | None) -> str:
    """As ``cohorts.lua`` has it."""
    if cohort is None:
        return "{}"
    quota = Quota.of(cohort.spec)
    fields: dict[str, object] = {"parent": cohort.parent_key} if cohort.parent_key else {}
    for name in ("nominal", "lending_limits", "borrowing_limits"):
        fields[name] = encode_amounts(getattr(quota, name))
    return msgspec.json.encode(fields).decode()


def decode_decision(packed: bytes) -> Decision | None:
    """None if the stored decision does not decode."""
    with suppress(ValueError, msgspec.DecodeError):
        return _decode_decision(packed)
    return None


def decode_allocation(text: bytes) -> Allocation:
    """An empty allocation if the text does not decode."""
    with suppress(ValueError, msgspec.DecodeError):
        return _allocations.decode(text)
    return NO_ALLOCATION


class Usage(NamedTuple):
    used: Amounts
    reserved: Amounts


def decode_usage(text: str | bytes | None) -> Usage | None:
    """None if the stored usage does not decode."""
    try:
        columns = _usage.decode(text or "{}")
    except msgspec.DecodeError:
        return None
    used, reserved = columns.get("used", {}), columns.get("reserved", {})
    return Usage({r: int(n) for r, n in used.items()}, {r: int(n) for r, n in reserved.items()})
