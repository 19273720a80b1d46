"""All that a process knows of the waiters, beyond what is stored: the tree, and what it has learnt.

Filing a waiter takes its workload, so the ledger only notes here whom to file.
``waiting/indexing.py`` does the rest before each use.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, Literal

from distq.model.quantity import Charges, excess
from distq.waiting.tree import Node, WaitTree
from distq.waiting.watches import Watches, limits_of

if TYPE_CHECKING:
    from distq.limits.ledger import Wait

Aside = Literal["dormant", "doubtful", "hopeless"]
"""A dormant waiter looked as if it fitted, but did not. A hopeless one is too large ever to. A
doubtful one may be so, and is offered room, but none is kept for it.
"""


class Waiters:
    def __init__(self) -> None:
        self.waits: dict[str, Wait] = {}
        self.lengths: Counter[str] = Counter()
        """Of the wait queues."""
        self.largest: Charges = {}
        """No waiter asks more than this of a throttle's account."""
        self.watches = Watches()
        self.tree = WaitTree(self.watches)
        self.unfiled: set[str] = set()
        self.aside: dict[str, Aside] = {}
        self.eligible: dict[str, dict[str, int]] = {}
        """By kind, the bits of the clusters that a waiter may use, where it shares no choice."""
        self.oldest: int | None = None
        """Nobody has waited since before this."""
        self.nominees: dict[Hashable, Any] = {}
        """What ``waiting/nominations.py`` has worked out. Any change empties it."""

    def set(self, key: str, wait: Wait | None) -> None:
        old = self.waits.get(key)
        self.refile(key)
        if wait is not None:
            self.waits[key] = wait
            for name in wait.wait_queues:
                self.lengths[name] += 1
            for account, amounts in wait.requested.items():
                most = self.largest.setdefault(account, amounts)
                if most != amounts and excess(amounts, most):
                    self.largest[account] = most | {r: amounts[r] for r in excess(amounts, most)}
            self.oldest = wait.since if self.oldest is None else min(self.oldest, wait.since)
            self.unfiled.add(key)
        else:
            self.waits.pop(key, None)
            self.oldest = self.oldest if self.waits else None
            if key not in self.tree.waiters:
                self.unfiled.discard(key)
        for name in old.wait_queues if old else ():
            self.changed(name)  # Room may have been kept for it.
            self.lengths[name] -= 1
            if not self.lengths[name]:
                del self.lengths[name]
                self.largest.pop(name, None)

    def refile(self, key: str) -> None:
        """It has changed, so what was learnt about it no longer holds."""
        if key in self.waits:
            for known in self.eligible.values():
                known.pop(key, None)
            self.bring_back(key)

    def set_aside(self, key: str, how: Aside, until: Iterable[Hashable]) -> None:
        self.aside[key] = how
        self.unfiled.add(key)
        self.watches.watch(key, until)

    def bring_back(self, key: str) -> None:
        self.aside.pop(key, None)
        self.watches.cancel(key)
        self.unfiled.add(key)
        self.nominees.clear()

    def changed(self, change: Hashable) -> None:
        """Wake whoever watches for it."""
        self.nominees.clear()
        for watcher in self.watches.watchers(change):
            if isinstance(watcher, Node):
                self.tree.wake(watcher)
            else:
                self.bring_back(watcher)

    def clusters_changed(self, kind: str) -> None:
        """Any waiter may be eligible for others than before."""
        self.unfiled.update(self.eligible.pop(kind, ()))
        for choice in self.tree.cluster_choices:
            if choice.kind == kind:
                self.tree.cluster_choices[choice] = None
        self.changed(limits_of(kind))
