"""Take in the jobs that RQ has brought back, or has run without asking."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from distq.bridges.rq.abandoning import encode_error
from distq.bridges.rq.names import rq_time
from distq.bridges.rq.pools import jobs_profile
from distq.bridges.rq.records import RqRecord, read_records
from distq.bridges.rq.requests import CountRunning, HoldDue, Refuse, TakeIn
from distq.redis.keyspace import Keyspace
from distq.redis.request import Blob
from distq.store.codec import encode_charges, pack_decision
from distq.store.informer import Informer
from distq.store.partition import new_nonce

log = logging.getLogger("distq")

_NOT_OURS = encode_error(
    "RQ brought it back to distq, which has no manifest for it: submit it anew."
)


def hold_due(space: Keyspace, ids: Sequence[tuple[str, str]]) -> None:
    operations = [
        HoldDue(prefix, job_id, job.as_new_job()) if job else Refuse(prefix, job_id, _NOT_OURS)
        for (prefix, job_id), job in zip(ids, read_records(space, ids), strict=True)
    ]
    space.send(TakeIn(new_nonce(), operations, rq_time()))


def count_running(informer: Informer, ids: Sequence[tuple[str, str]]) -> None:
    """Charge them, so that others wait until they have ended."""
    jobs = list(filter(None, read_records(informer.space, ids)))
    with informer.lock:
        informer.sync()
        operations = [_charge(informer, job) for job in jobs]
    for position in informer.space.send(TakeIn(new_nonce(), operations, rq_time())).data["done"]:
        log.warning("%s runs outside its quota: use distq's requeue", jobs[position].workload.key)


def _charge(informer: Informer, job: RqRecord) -> CountRunning:
    snapshot, workload = informer.snapshot, job.workload
    profile = jobs_profile(snapshot)
    decision = profile.running_on(workload, job.origin)
    selection = snapshot.throttles.selecting(workload, snapshot.settings.throttler_name)
    assert profile.capacity is not None
    charges = dict.fromkeys(selection.accounts, decision.held)
    charges |= profile.capacity.charges(decision.clusters, decision.held)
    if (share := snapshot.shares.of(workload)) is not None:
        charges[share.key] = share.charge_for(decision.held, preemptible=workload.preemptible)
    new = job.as_new_job()
    new.record.gang = None  # It has no say in the fate of others of that name.
    packed, encoded = Blob(pack_decision(decision)), encode_charges(charges)
    return CountRunning(job.prefix, workload.name, new, packed, encoded, informer.epoch)
