"""Find and correct usage that has drifted from the allocations. Workers may go on meanwhile."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from distq.errors import DistqError
from distq.model.quantity import Amounts, excess, format_amounts
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.codec import Usage, decode_usage, encode_amounts
from distq.store.informer import Informer
from distq.store.partition import OBJECTS_PER_CALL, new_nonce
from distq.store.requests import BeginRepair, CorrectUsage, PruneIndex, Recount, UsageCorrection
from distq.store.upkeep import corrections

_MOST_ROUNDS = 10
_INDEXES: tuple[Literal["wait_queues", "reservations"], ...] = ("wait_queues", "reservations")


class Drift(NamedTuple):
    account: str
    column: str
    stored: Amounts | None
    """None if the stored usage does not decode."""
    allocated: Amounts

    def __str__(self) -> str:
        stored = "undecodable" if self.stored is None else _text(self.stored)
        return (
            f"{self.account}: {self.column} is {stored}, but claims sum to {_text(self.allocated)}"
        )


def find_drifts(informer: Informer) -> Iterator[Drift]:
    """As of the informer's last sync, which must have been ``with_usage``."""
    ledger = informer.snapshot.ledger
    for account in sorted({*informer.usage, *ledger.used, *ledger.reserved}):
        stored = decode_usage(informer.usage.get(account))
        allocated = Usage(ledger.used.get(account, {}), ledger.reserved.get(account, {}))
        for column, total, right in zip(
            Usage._fields, stored or (None, {}), allocated, strict=True
        ):
            if total != right:
                yield Drift(account, column, total, right)


def repair(space: Keyspace) -> list[str]:
    """Returns a line for each thing that was put right."""
    informer, repaired = Informer(space), dict[tuple[str, str], str]()
    # A usage that was too low may have been cut off at zero meanwhile, so look until all is right.
    for _ in range(_MOST_ROUNDS):
        space.send(BeginRepair(token := new_nonce()))
        informer.sync(with_usage=True)
        _refuse_unknown_allocations(informer)
        # A claim that is lost must come back first, or its usage would be taken for a drift.
        if miscounted := informer.snapshot.miscounted():
            for keys in chunks(list(miscounted), OBJECTS_PER_CALL):
                wrong = corrections(informer, keys)
                space.send(
                    Recount(new_nonce(), informer.epoch, informer.furthest, wrong, repairs=True)
                )
            repaired |= {
                (key, ""): f"{key}: its claim did not match its decision" for key in miscounted
            }
            continue
        if not (drifts := list(find_drifts(informer))):
            return [*repaired.values(), *_prune_indexes(space)]
        for chunk in chunks(drifts, OBJECTS_PER_CALL):
            request = CorrectUsage(token, informer.furthest, list(map(_correction, chunk)))
            if space.send(request).data.get("superseded"):
                break
            repaired = {drift[:2]: str(drift) for drift in chunk} | repaired
    raise DistqError("the usage keeps drifting, or another repair is running: try again")


def _refuse_unknown_allocations(informer: Informer) -> None:
    for key in sorted(informer.undecodable_allocations):
        raise DistqError(
            f"{key} has a claim that does not decode, so the right usage is not known: "
            "delete it or apply it again, and then repair"
        )


def _correction(drift: Drift) -> UsageCorrection:
    stored = drift.stored or {}
    missing, too_much = excess(drift.allocated, stored), excess(stored, drift.allocated)
    return UsageCorrection(
        drift.account, drift.column, encode_amounts(missing), encode_amounts(too_much)
    )


def _prune_indexes(space: Keyspace) -> Iterator[str]:
    """An allocation that is lost leaves its entries in these behind."""
    for index in _INDEXES:
        for key in sorted(
            {key for page in space.pages(PruneIndex(index)) for key in page["pruned"]}
        ):
            yield f"{key}: it was listed in the {index.replace('_', ' ')} without a claim to match"


def _text(amounts: Amounts) -> str:
    return ",".join(f"{name}={n}" for name, n in format_amounts(amounts).items()) or "nothing"
