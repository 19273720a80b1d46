"""What has happened in a partition, for those who must react to it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from distq.framework.profile import MOST_TESTS


@dataclass
class ChangeSet:
    """Since the requeuer last looked."""

    everything: bool = False
    event_types: dict[str, str] = field(default_factory=dict)
    """Each type of event that has come, and its cause."""
    untouched: list[tuple[str, Callable[[Any], bool]]] | None = field(default_factory=list)
    """A profile's name and its ``untouched_by`` for each of those changes, unless one has none."""
    affected: set[str] = field(default_factory=set)
    """The workloads and gangs that a changed throttle, Namespace or priority class bears on."""
    commits: list[tuple[int, list[str]]] = field(default_factory=list)
    """How much of the log each commit's worker had seen, and the keys that it wrote."""
    doubts_commits: bool = False
    """A worker may have gone by a policy that no longer holds, unseen in ``affected``."""

    def note(
        self, causes: dict[str, str], test: tuple[str, Callable[[Any], bool]] | None = None
    ) -> None:
        self.event_types = causes | self.event_types
        tests = self.untouched
        if test is None or tests is None or len(tests) == MOST_TESTS:
            self.untouched = None
        else:
            tests.append(test)
