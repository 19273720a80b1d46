"""PodGroups: workloads that start together or not at all."""

from __future__ import annotations

from typing import Any, ClassVar
from urllib.parse import quote

from distq.model.resource import Count, Metadata, Resource, Shape
from distq.model.share import GROUP as KUEUE

GODEL_MEMBER = "godel.bytedance.com/pod-group-name"
COSCHEDULING_MEMBER = "scheduling.x-k8s.io/pod-group"
KUEUE_MEMBER, KUEUE_SIZE = f"{KUEUE}/pod-group-name", f"{KUEUE}/pod-group-total-count"
VOLCANO = "scheduling.volcano.sh"
VOLCANO_MEMBER = "scheduling.k8s.io/group-name", f"{VOLCANO}/group-name"
MEMBER_LABELS = frozenset({GODEL_MEMBER, COSCHEDULING_MEMBER, KUEUE_MEMBER})
NAMESPACE_ANNOTATION = "distq/pod-group-namespace"


class PodGroupSpec(Shape, frozen=True):
    min_member: Count = 1
    schedule_timeout_seconds: Count | None = None
    priority_class_name: str = ""


class PodGroup(Resource, frozen=True):
    group: ClassVar[str] = "scheduling.godel.kubewharf.io"
    kind: ClassVar[str] = "PodGroup"
    namespaced: ClassVar[bool] = True
    in_waves: ClassVar[bool] = False
    """Members always wait for a full wave, which is placed as one. Nobody ever goes alone."""
    is_implied: ClassVar[bool] = False
    """The gang comes with its first member and goes with its last. The members give its size."""

    spec: PodGroupSpec = PodGroupSpec()


class CoschedulingPodGroup(PodGroup, frozen=True):
    group: ClassVar[str] = "scheduling.x-k8s.io"

    @classmethod
    def key_kind(cls) -> str:
        return f"{cls.kind}.{cls.group}"


class KueuePodGroup(CoschedulingPodGroup, frozen=True):
    group: ClassVar[str] = KUEUE
    is_implied: ClassVar[bool] = True


class VolcanoPodGroup(CoschedulingPodGroup, frozen=True):
    group: ClassVar[str] = VOLCANO


def volcano_group(member: Metadata) -> str | None:
    annotations = member.annotations
    return annotations.get(VOLCANO_MEMBER[0]) or annotations.get(VOLCANO_MEMBER[1])


def gang_of(member: Metadata, *, has_share: bool) -> str | None:
    kind = PodGroup
    name = member.annotations.get(GODEL_MEMBER) or member.labels.get(GODEL_MEMBER)
    if not name:
        kind, name = CoschedulingPodGroup, member.labels.get(COSCHEDULING_MEMBER)
    if not name and member.annotations:
        kind, name = VolcanoPodGroup, volcano_group(member)
    if not name and has_share:
        kind = KueuePodGroup
        name = member.labels.get(KUEUE_MEMBER) or member.annotations.get(KUEUE_MEMBER)
        name = name and quote(name, safe="")
    return f"{kind.key_kind()}/{home_namespace(member)}/{name}" if name else None


def home_namespace(member: Metadata) -> str:
    """Where its PodGroup and its LocalQueue are, which matters if it has no namespace itself."""
    return member.namespace or member.annotations.get(NAMESPACE_ANNOTATION) or "default"


def implied_manifest(gang: str) -> dict[str, Any] | None:
    """The manifest of one of Kueue's pod groups, which have no object of their own."""
    kind, namespace, name = gang.split("/", 2)
    if kind != KueuePodGroup.key_kind():
        return None
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": f"{KUEUE}/v1", "kind": KueuePodGroup.kind, "metadata": metadata}
