"""What a user should know about the sources from which nothing, or too little, was made."""

from __future__ import annotations

from distq.manifests.kinds import kind_of
from distq.manifests.parsing import note_skipped
from distq.model.share import QUEUE_LABEL
from distq.notes import note, warn
from distq.profiles.karmada.api import KarmadaCluster
from distq.sources.api import Controller, PropagationPolicy, Source
from distq.sources.derivation import Changes, Derivation
from distq.sources.pods import is_suspended
from distq.sources.reading import OPAQUE_REPLICAS
from distq.text import some


def remark_on(changes: Changes, derivation: Derivation) -> None:
    skipped, idle, suspended, opaque, unknown = [], [], [], [], []
    for key, manifest in changes.items():
        source, record = manifest and manifest.resource, derivation.records.get(key)
        if record is None:
            continue
        if isinstance(source, PropagationPolicy):
            selected = [
                {"apiVersion": s.api_version, "kind": s.kind}
                for s in source.spec.resource_selectors
            ]
            if key not in derivation.used_policies and not all(map(kind_of, selected)):
                idle.append(key)
        elif isinstance(source, Controller) and is_suspended(source) and "pods" in record.outcome:
            suspended.append(key)
        elif type(source) is Source and not record.outcome:
            # Tools put the same labels on Services and ConfigMaps. A CronJob's Jobs are held.
            may_be_work = source.api_version != "v1" and source.kind_name != "CronJob"
            if may_be_work and source.labels.get(QUEUE_LABEL):
                unknown.append(key)
            skipped.append(record.body)
        elif record.body.get(OPAQUE_REPLICAS) and record.made and "pods" not in record.outcome:
            opaque.append(key)
    note_skipped(skipped)
    clusters = {key: manifest and manifest.resource for key, manifest in derivation.objects.items()}
    if bare := [k for k, c in clusters.items() if isinstance(c, KarmadaCluster) and c.serves_all]:
        note(
            f"a Cluster with no status is taken to serve every API: {some(bare)}."
            " Replicas that are divided by room need a status.resourceSummary"
        )
    if idle:
        note(f"nothing here is selected by {some(idle)}: is its template missing?")
    if suspended:
        note(f"there are no Pods for {some(suspended)}, because of spec.suspend")
    if unknown:
        warn(
            f"{some(unknown)}: it names a queue, but distq does not know this kind, so no quota"
            " holds it. Put the queue's label on its Pod templates"
        )
    if opaque:
        warn(
            f"{some(opaque)}: distq does not interpret this kind, so it is placed with no replicas"
        )
