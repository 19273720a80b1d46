"""What has happened in a partition, for those who must react to it."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class ChangeSet:
    """Since the requeuer last looked."""

    everything: bool = False
    event_types: dict[str, str] = field(default_factory=dict)
    """Each type of event that has come, and its cause."""
    affected: set[str] = field(default_factory=set)
    """The workloads and gangs that a changed throttle, Namespace or priority class bears on."""
    commits: list[tuple[int, list[str]]] = field(default_factory=list)
    """How much of the log each commit's worker had seen, and the keys that it wrote."""
    doubts_commits: bool = False
    """A worker may have gone by a policy that no longer holds, unseen in ``affected``."""
