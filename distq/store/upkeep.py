"""What a process puts right in Redis before it decides anything."""

from __future__ import annotations

from collections.abc import Sequence

from distq.redis.request import chunks
from distq.store.codec import encode_charges, has_no_cycle
from distq.store.informer import Informer
from distq.store.operations import throttle_account
from distq.store.partition import OBJECTS_PER_CALL, new_nonce
from distq.store.requests import Correction, Recount, Renewal, RenewLimits


def catch_up(informer: Informer) -> None:
    """Sync; correct the ledger if throttles now select other workloads; and store the coming days
    of windows. Workers do this too, so a limit never depends on the leader.
    """
    informer.sync()
    while not informer.counted or _renew_windows(informer):
        if not informer.counted and informer.is_partial:
            return  # A recount takes every workload, and is left to the leader.
        if not informer.counted:
            _recount(informer)
        informer.sync()


def corrections(informer: Informer, keys: Sequence[str]) -> list[Correction]:
    if not informer.with_tasks:  # The scripts recount those.
        keys = [key for key in keys if not has_no_cycle(informer.versions.get(key, ""))]
    return [
        Correction(key, informer.versions.get(key, ""), encode_charges(charges))
        for key, charges in informer.snapshot.miscounted(keys).items()
    ]


def _recount(informer: Informer) -> None:
    """What is found right stays so, even if another change cuts this short."""
    if informer.unverified is None:
        informer.unverified = informer.snapshot.chargeable()
    after = informer.furthest
    for keys in chunks(list(informer.unverified), OBJECTS_PER_CALL):
        if wrong := corrections(informer, keys):
            reply = informer.space.send(Recount(new_nonce(), informer.epoch, after, wrong)).data
            if not reply:
                return
            after = reply["head"]
        # A failover may yet undo a correction, so those keys count as right only once read back.
        informer.unverified -= set(keys) - {correction.key for correction in wrong}
    informer.space.send(Recount(new_nonce(), informer.epoch, after, [], last=True))


def _renew_windows(informer: Informer) -> bool:
    throttles = informer.snapshot.throttles.by_key
    renewals = [
        Renewal(key, informer.versions[key], throttle_account(throttles[key], informer.now))
        for key in informer.renewals
        if key in throttles
    ]
    if renewals:
        informer.space.send(RenewLimits(renewals))
    return bool(renewals)
