"""What is stored, as bytes. Manifests and decisions are msgpack; what Lua reads is JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgpack
import msgspec

from distq.hub.ledger import NO_CLAIM, Claim
from distq.manifests.kinds import convert, kind_of_key
from distq.model.decision import Decision
from distq.model.quantity import Amounts, Charges
from distq.model.resource import Resource

_LAST_MS = 10**14 - 1  # The year 5138, and the most that Lua's JSON keeps exact.

# Not strict, because amounts are stored as decimal strings.
_claims = msgspec.json.Decoder(Claim, strict=False)
_decisions = msgspec.msgpack.Decoder(Decision, strict=False)
_usage = msgspec.json.Decoder(dict[str, Amounts], strict=False)


class Row(NamedTuple):
    """One key's stored state. Absent parts are empty."""

    key: str
    version: str
    manifest: bytes
    stored_decision: bytes
    stored_claim: bytes

    def resource(self) -> Resource | None:
        if not self.manifest:
            return None
        return convert(kind_of_key(self.key), msgpack.unpackb(self.manifest))

    def decision(self) -> Decision | None:
        if not self.stored_decision:
            return None
        return _decisions.decode(self.stored_decision)

    def claim(self) -> Claim:
        return _claims.decode(self.stored_claim) if self.stored_claim else NO_CLAIM


def rows_of(blobs: list[bytes]) -> Iterator[Row]:
    for start in range(0, len(blobs), len(Row._fields)):
        key, version, *rest = blobs[start : start + len(Row._fields)]
        yield Row(key.decode(), version.decode(), *rest)


def pack_manifest(body: dict[str, Any]) -> bytes:
    return bytes(msgpack.packb(body))


def pack_decision(decision: Decision) -> bytes:
    try:
        return msgspec.msgpack.encode(decision)
    except OverflowError:  # An amount of over 64 bits is stored as text.
        return bytes(msgpack.packb(msgspec.to_builtins(decision), default=str))


def spell_amounts(amounts: Amounts) -> dict[str, str]:
    return {resource: str(amount) for resource, amount in amounts.items()}


def spell_charges(charges: Charges) -> dict[str, dict[str, str]]:
    return {account: spell_amounts(amounts) for account, amounts in charges.items()}


def spell_limits(schedule: list[tuple[int, Amounts]]) -> str:
    steps = [(at, spell_amounts(limits)) for at, limits in schedule if at <= _LAST_MS]
    return msgspec.json.encode(steps).decode()


def read_usage(text: str) -> dict[str, Amounts]:
    """An account's ``used`` and ``reserved``."""
    return _usage.decode(text)
