"""Pods, jobs and their owners, whose stored forms depend on each other.

A job that has a queue is one workload, and its Pods are charged through it. Any other Pod takes
its owners' queue. Each kind has a watch of its own, so an owner may be heard of after its Pods.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from distq.bridges.kubernetes.intake import Endpoint, Options, is_family, take
from distq.bridges.kubernetes.jobs import admission_of, digest
from distq.bridges.kubernetes.protocol import Object
from distq.bridges.kubernetes.watcher import Changed
from distq.model.gang import KUEUE_MEMBER, KUEUE_SIZE
from distq.model.share import QUEUE_LABEL, LocalQueue
from distq.model.workload import Workload
from distq.profiles.pods.api import Pod
from distq.profiles.pods.job_kinds import (
    DEFAULT_QUEUE,
    JOB_KINDS,
    LONGEST_RUN,
    at,
    inherited,
    job_kind,
    positive,
)
from distq.profiles.pods.whole_jobs import OUT_OF_TIME, WholeJob

log = logging.getLogger("distq")


@dataclass(slots=True)
class _Member:
    endpoint: Endpoint
    uid: str
    namespace: str
    adopted: bool
    """It may have run before it was distq's business."""
    queue: str = ""
    """The one that it was last stored with."""
    is_stored: bool = False
    owner: str = ""
    owner_uid: str = ""
    has_controller: bool = False
    skipped_gate: bool = False
    labels: Mapping[str, str] | None = None
    together: int = 0
    """For a StatefulSet that makes its Pods all at once: how many."""
    own: Object | None = None
    """For a Pod, or a job that is not over: its manifest, before its family has a say."""
    body: Object | None = None
    """What is stored."""


def needs_write(body: Object) -> bool:
    """Whether a Pod or a job is due for a write that no decision will ask for."""
    if body.get("holdsRoom"):
        return bool(not body["hasPods"] if body["suspended"] else body["mustStop"])
    return bool(body.get("mayStart") and not body.get("ungated"))


class Families:
    def __init__(
        self,
        options: Options,
        watched: Collection[Endpoint],
        stored: Callable[[str], Workload | None],
    ) -> None:
        self._options, self._stored = options, stored
        self._kinds = {
            (each.api_version.partition("/")[0], each.kind): each.type.key_kind()
            for each in watched
            if is_family(each)
        }
        self._members: dict[str, _Member] = {}
        self._children: dict[str, set[str]] = {}
        self._with_default: set[str] = set()
        """The namespaces that have a default LocalQueue."""
        self._deadlines: dict[str, int] = {}

    def keys(self, prefix: str) -> list[str]:
        return [key for key in self._members if key.startswith(prefix)]

    def is_due(self, now: int) -> bool:
        return any(deadline <= now for deadline in self._deadlines.values())

    def follow(
        self, latest: Mapping[str, Changed | None], listed: Collection[str], now: int
    ) -> dict[str, Changed | None]:
        """Returns the changes to store. For a Pod or a job, the item is then its manifest."""
        result: dict[str, Changed | None] = {}
        roots = [key for key, deadline in self._deadlines.items() if deadline <= now]
        for key, change in latest.items():
            kind, *names = key.split("/")
            if kind in self._kinds.values():
                roots += self._owners(key)
                self._note(key, change, key in listed)
                roots += [key, *self._owners(key)]
                if key not in self._members and (kind == Pod.kind or kind in JOB_KINDS):
                    result[key] = None
                continue
            result[key] = change
            if kind == LocalQueue.kind and names[1] == DEFAULT_QUEUE:
                exists = bool(change and change.exists)
                if exists != (names[0] in self._with_default):
                    self._with_default ^= {names[0]}
                    roots += (k for k, m in self._members.items() if m.namespace == names[0])
        for key in self._to_revise(roots, latest):
            member = self._members[key]
            if member.endpoint.kind == Pod.kind:
                body: Object | None = self._pod(key, member)
            else:
                body = self._job(key, member, now)
            if body is not None and body != member.body:
                result[key] = Changed(member.endpoint, body, True)
            elif body is None and member.is_stored:
                result[key] = None
            member.body, member.is_stored = body, body is not None
            member.queue = body["metadata"]["labels"].get(QUEUE_LABEL, "") if body else ""
        return result

    def _to_revise(self, roots: Iterable[str], changed: Collection[str]) -> list[str]:
        """Jobs come before Pods, which read what has become of them."""
        keys: dict[str, None] = {}
        for root in dict.fromkeys(roots):
            keys[root] = None
            member = self._members.get(root)
            if root in changed or (member and member.own):
                keys |= dict.fromkeys(self._descendants(root))
        return sorted((k for k in keys if k in self._members), key=lambda k: k.startswith("Pod/"))

    def _note(self, key: str, change: Changed | None, is_listed: bool) -> None:
        self._deadlines.pop(key, None)
        if (member := self._members.pop(key, None)) and member.owner:
            self._children[member.owner].discard(key)
            if not self._children[member.owner]:
                del self._children[member.owner]
        if change is None or not change.exists:
            return
        endpoint, item, metadata = change.endpoint, change.item, change.item["metadata"]
        own = self._own(key, endpoint, item)
        if member is None or member.uid != metadata["uid"]:
            member = _Member(endpoint, metadata["uid"], metadata["namespace"], adopted=is_listed)
            stored = self._stored(key)
            member.is_stored = stored is not None
            if stored and stored.metadata.uid == member.uid:
                member.queue = stored.labels.get(QUEUE_LABEL, "")
                member.adopted = isinstance(stored, WholeJob) and stored.adopted
                member.skipped_gate = isinstance(stored, Pod) and stored.skipped_gate
            else:
                member.skipped_gate = not is_listed and bool(own and own.get("ungated"))
        self._members[key], member.own, member.labels = member, own, metadata.get("labels")
        if at(item, "/spec/podManagementPolicy") == "Parallel":
            member.together = at(item, "/spec/replicas", 1)
        references = metadata.get("ownerReferences") or ()
        owner: Object = next((each for each in references if each.get("controller")), {})
        member.has_controller, member.owner = bool(owner), ""
        if owner and (kind := self._kinds.get((owner["apiVersion"].split("/")[0], owner["kind"]))):
            member.owner = f"{kind}/{member.namespace}/{owner['name']}"
            member.owner_uid = owner["uid"]
            self._children.setdefault(member.owner, set()).add(key)

    def _own(self, key: str, endpoint: Endpoint, item: Object) -> Object | None:
        if endpoint.kind == Pod.kind:
            return take(endpoint, item, self._options)
        try:
            return digest(kind, item) if (kind := job_kind(*endpoint)) else None
        except (LookupError, TypeError, AttributeError) as error:  # A CRD may check nothing.
            log.warning("%s is left alone, as its templates cannot be read: %r", key, error)
            return None

    def _owners(self, key: str) -> list[str]:
        """Those that are known, nearest first."""
        found, member = list[str](), self._members.get(key)
        while member and member.owner not in (key, *found):
            owner = self._members.get(member.owner)
            if owner is None or owner.uid != member.owner_uid:
                break
            found.append(member.owner)
            member = owner
        return found

    def _descendants(self, key: str) -> Iterator[str]:
        found = [key]
        for parent in found:  # The list grows meanwhile.
            children = [child for child in self._children.get(parent, ()) if child != key]
            found += children
            yield from children

    def _settled(self, key: str, member: _Member, own: Object, *, runs: bool) -> Object:
        """The manifest with the labels that count, and held if an owner is yet to be heard of."""
        owners = [self._members[owner] for owner in self._owners(key)]
        labels = dict(own["metadata"].get("labels") or {})
        for owner in owners:
            labels |= inherited(owner.labels or {})
        if runs and member.queue:
            labels[QUEUE_LABEL] = member.queue
        unknown = [member, *owners][-1].owner
        if not (labels.get(QUEUE_LABEL) or unknown) and member.namespace in self._with_default:
            labels[QUEUE_LABEL] = DEFAULT_QUEUE
        body = own | {"metadata": own["metadata"] | {"labels": labels}}
        return body | {"heldFor": [unknown]} if unknown and not runs else body

    def _pod(self, key: str, member: _Member) -> Object:
        assert member.own is not None
        body = self._settled(key, member, member.own, runs=bool(member.own.get("ungated")))
        metadata = body["metadata"]
        for name in self._owners(key):
            owner = self._members[name]
            if job := owner.body:
                metadata["labels"] |= inherited(job["metadata"]["labels"])
                may_start = job["holdsRoom"] and not (job["suspended"] or job["mustStop"])
                return body | {"partOf": name, "mayStart": may_start}
            if owner.together > 1 and QUEUE_LABEL in metadata["labels"]:
                group = f"{name.rpartition('/')[2]:.200}-statefulset"
                metadata["labels"].setdefault(KUEUE_MEMBER, group)
                size = {KUEUE_SIZE: str(owner.together)}
                metadata["annotations"] = size | metadata.get("annotations", {})
        if member.skipped_gate:
            body |= {"skippedGate": True, "hasController": member.has_controller}
        return body

    def _job(self, key: str, member: _Member, now: int) -> Object | None:
        self._deadlines.pop(key, None)
        owners = (self._members[owner].endpoint for owner in self._owners(key))
        if member.own is None or any(job_kind(*owner) for owner in owners):
            return None
        pods = list(self._pods_of(key))
        running = [pod["metadata"] for pod in pods if pod.get("ungated")]
        admission = admission_of(member.own)
        member.queue = admission.queue if admission else member.queue
        body = self._settled(key, member, member.own, runs=bool(admission or running))
        metadata = body["metadata"]
        if not metadata["labels"].get(QUEUE_LABEL):
            member.adopted = True
            return None
        member.adopted &= bool(running) and not (admission or body["suspended"])
        since = admission.at if admission else body["since"] if running else None
        must_stop = "" if admission or member.adopted else "NotAdmitted"
        sizes = zip(body["parts"], admission.sizes if admission else (), strict=False)
        if any(part["size"] > size for part, size in sizes):
            must_stop = "Resized"
        if since and (longest := positive(metadata["labels"].get(LONGEST_RUN))):
            if (deadline := since + 1000 * (longest - body["ranSeconds"])) <= now:
                must_stop = OUT_OF_TIME
            else:
                self._deadlines[key] = deadline
        ends = [pod.get("deletionTimestamp") for pod in running]
        if body["suspended"] and ends and all(ends):
            metadata["deletionTimestamp"] = max(ends)  # So a stuck Pod is not waited for for ever.
        return body | {
            "holdsRoom": bool(admission or running),
            "hasPods": body["hasPods"] or bool(pods),
            "adopted": member.adopted,
            "mustStop": "" if body["suspended"] else must_stop,
            "since": since,
        }

    def _pods_of(self, key: str) -> Iterator[Object]:
        """Those that have not ended."""
        for name in self._descendants(key):
            own = self._members[name].own
            is_live = own and at(own, "/status/phase") not in ("Succeeded", "Failed")
            if own and is_live and name.startswith("Pod/") and key in self._owners(name):
                yield own
