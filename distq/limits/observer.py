"""How the ledger and the snapshot report changes to ``waiting/index.py``, which lies above them."""

from __future__ import annotations


class Observer:
    """Does nothing, so a process that never looks at the waiters keeps no index of them."""

    def key_changed(self, key: str) -> None:
        """A workload's or gang's object, decision or allocation has changed."""

    def room_taken(self) -> None:
        """Some account's usage has changed."""

    def room_freed(self, name: str) -> None:
        """``name`` is an account, or a kind of account."""

    def limits_changed(self, name: str) -> None:
        """``name`` is a throttle, or a kind of cluster."""

    def clusters_changed(self, kind: str) -> None:
        """Any waiter may now be eligible for other clusters of this kind."""
