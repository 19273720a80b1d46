"""PodGroups: workloads that start together or not at all."""

from __future__ import annotations

from typing import ClassVar

from distq.model.resource import Count, Metadata, Resource, Shape

GODEL_MEMBER = "godel.bytedance.com/pod-group-name"
COSCHEDULING_MEMBER = "scheduling.x-k8s.io/pod-group"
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

    spec: PodGroupSpec = PodGroupSpec()


class CoschedulingPodGroup(PodGroup, frozen=True):
    group: ClassVar[str] = "scheduling.x-k8s.io"

    @classmethod
    def key_kind(cls) -> str:
        return f"{cls.kind}.{cls.group}"


def gang_of(member: Metadata) -> str | None:
    kind = PodGroup
    name = member.annotations.get(GODEL_MEMBER) or member.labels.get(GODEL_MEMBER)
    if not name:
        kind, name = CoschedulingPodGroup, member.labels.get(COSCHEDULING_MEMBER)
    if not name:
        return None
    namespace = member.namespace or member.annotations.get(NAMESPACE_ANNOTATION) or "default"
    return f"{kind.key_kind()}/{namespace}/{name}"
