"""The worker: pop a batch, catch up, decide, commit."""

from __future__ import annotations

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import takewhile

import redis

from distq.admission.proposals import Proposal, propose
from distq.admission.serving import ServeAgain, best_waiters, serve
from distq.admission.sharing.preemption import Evictions
from distq.admission.sharing.serving import defer_to_cohort
from distq.bridges.interface import Bridge
from distq.clock import Duration, positive_millis
from distq.errors import QueueClosed
from distq.framework.extensions import load_entry_points
from distq.heartbeat import Task
from distq.queue.consumer import Consumer
from distq.queue.item import Item
from distq.queue.leases import Leases
from distq.queue.requests import DONE, HAND_BACK, Ending
from distq.redis.outage import OUTAGE_PAUSE, jittered
from distq.redis.runtime import complete
from distq.store.backlog import read_backlog
from distq.store.commit import PendingCommit, Result
from distq.store.informer import Informer
from distq.store.partition import CONTROL_LEASE_MS, CONTROL_PRIORITY, served_by
from distq.store.requests import ReadPastUsage
from distq.store.throughput import Throughput
from distq.store.upkeep import catch_up
from distq.tasks.changing import has_plugins, note_plugins
from distq.waiting.index import share_lines, wait_tree
from distq.waiting.turns import alternating, next_tenants

log = logging.getLogger("distq")

BATCH = 200
_LAPSES_WHILE_SERVING = 2
_IDLE_SYNC, _UNTIL_COUNTED = 2.0, 0.02
_SECONDS_WITHOUT_A_LEADER, _SECONDS_WITH_A_LEADER = 5, 30
_NOTE_TURNS_EVERY_MS, _TURNS_NOTED = 1000, 3
_AFTER_A_BRIDGES_ERROR_MS = 500


class _BatchSize:
    """How many keys to pop, given how the last batch went."""

    _SERVES_IN_A_ROW = 32
    _BULK_FACTOR, _MOSTLY = 2.5, 0.75

    def __init__(self, usual: int) -> None:
        self._usual, self._serves = usual, 0
        self.unplaced_in_bulk = 0
        self.has_more_to_serve = False

    def next(self) -> int:
        self._serves = self._serves + 1 if self.has_more_to_serve else 0
        was_mostly_bulk = self.unplaced_in_bulk > self._MOSTLY * max(self._usual, BATCH)
        self.unplaced_in_bulk, self.has_more_to_serve = 0, False
        if self._serves % self._SERVES_IN_A_ROW:
            return 1  # Serving spares a share's untried workloads their own cycles.
        # Most of a bulk's cost is for each account, so many Pods go better together.
        return int(self._usual * (self._BULK_FACTOR if was_mostly_bulk else 1))


class Worker:
    def __init__(
        self,
        informer: Informer,
        bridges: Sequence[Bridge],
        *,
        lease: Duration = 30,
        batch: int = BATCH,
        only_control_keys: bool = False,
    ) -> None:
        load_entry_points()
        self.results: Counter[Result] = Counter()
        """How each cycle ended, and how often the wait queues were served."""
        self.conflicts = self.evicted = 0
        self.scheduled = self.waited = 0
        """How many workloads it has scheduled, and the sum of their waits in ms."""
        self.turns: list[str] = []
        """The tenants whose turns come next, as of a moment ago."""
        self._turns_at = 0
        self.on_pop: Callable[[Item, int], None] | None = None
        """Told of each item once its batch is done, with the time of the snapshot."""
        self._informer, informer.with_tasks = informer, False
        self._by_control_key = {b.control_key: b for b in bridges if b.control_key}
        self._batch_size = _BatchSize(batch)
        self.throughput = Throughput(informer.space)
        self._contended, self._is_new = False, True
        self._consumer = Consumer(informer.space, positive_millis(lease, "lease"))
        self._consumer.at_least = CONTROL_PRIORITY if only_control_keys else None
        control_lease = min(self._consumer.leases.lease_ms, CONTROL_LEASE_MS)
        self._control_leases = Leases(informer.space, control_lease)
        self._serving: set[str] = set()
        """What the control keys in the present batch are for."""
        self._just_served: dict[str, bool] = {}
        """The keys served since the last catching up, and whether each needs no cycle now."""

    @property
    def cycles(self) -> int:
        results = self.results.copy()  # Other threads ask too.
        return results.total() - results["served"] - results["evicting"]

    def run(self) -> None:
        """Work until stopped, riding out trouble with Redis."""
        failing = False
        while not self._consumer.closed:
            try:
                # An idle worker catches up too, so that new work seldom waits for that.
                with self._informer.lock:
                    self._informer.sync()
                    self._note_plugins()
                    wait_tree(self._informer.snapshot, self._informer.now)
                    share_lines(self._informer.snapshot)
                    self._note_turns()
                self.throughput.send_if_due()
                failing = False
                while self.step(timeout=_IDLE_SYNC):
                    self.throughput.send_if_due()
            except QueueClosed:
                break
            except redis.RedisError as error:
                if not failing:
                    log.warning("Redis failed, and will be tried again: %s", error)
                failing = True
                time.sleep(jittered(OUTAGE_PAUSE))

    def stop(self) -> None:
        """Commit what is decided and hand back the rest. Safe in a signal handler."""
        self._consumer.close()

    def suspend(self, culprit: str | None, reason: str) -> None:
        complete(self._consumer.leases.abandon(culprit, reason))

    def resume(self) -> None:
        """Does nothing, as the next pop is all that a worker needs to resume."""

    def step(self, timeout: float | None = 0) -> int:
        """Work on one batch, and return its size."""
        if self._consumer.at_least is None:
            self._consumer.below = CONTROL_PRIORITY if self._informer.is_partial else None
        items = complete(self._consumer.pop(self._batch_size.next(), timeout))
        self._stand_in_after(self._consumer.urgent_for)
        with self._holding(items), self._consumer.leases.forgiving(items):
            if left := deque(item for item in items if item.key not in self._by_control_key):
                with self._informer.lock:
                    while left:
                        self._work_on(left)
            for item in items:
                if item.key in self._by_control_key:
                    self._reconcile(item)
                elif self.on_pop is not None:
                    self.on_pop(item, self._informer.now)
        return len(items)

    @contextmanager
    def _holding(self, items: list[Item]) -> Iterator[None]:
        """Control keys come first, and have shorter leases."""
        control = list(takewhile(self._is_control, items))
        self._serving = {name for item in items if (name := served_by(item.key)) is not None}
        sooner = (self._consumer.leases.lease_ms - self._control_leases.lease_ms) / 1000
        for item in control:
            item._deadline -= sooner
        with self._consumer.leases.hold(items[len(control) :]), self._control_leases.hold(control):
            yield

    def _is_control(self, item: Item) -> bool:
        return item.key in self._by_control_key or served_by(item.key) is not None

    def _work_on(self, items: deque[Item]) -> None:
        """Catch up, then decide and commit items from the front for as long as all goes as assumed.

        Redis runs each commit while the next is being decided.
        """
        try:
            self._catch_up(items)
        except redis.RedisError as error:
            log.warning("could not read the change log: %s", error)
            commit = PendingCommit(self._informer)
            while items:
                commit.fail(items.popleft(), f"could not read the change log: {error}")
            self._send(commit)
            return

        self._note_turns()
        self._just_served = {}
        if self._informer.snapshot.has_turns:
            by_key = {item.key: item for item in items}
            keys = alternating(self._informer.snapshot, {i.key: i.priority for i in items})
            items.clear()
            items.extend(map(by_key.__getitem__, keys))
        upcoming: list[PendingCommit] = []  # The commit that is to be sent next, if any.
        with ExitStack() as assumptions:

            def decide_next() -> None:
                if items and not upcoming:
                    upcoming.append(commit := PendingCommit(self._informer))
                    assumptions.enter_context(commit.assumptions)
                    while items and not commit.is_full:
                        self._decide(items.popleft(), commit)

            decide_next()
            while upcoming:
                # Conflicts come in streaks, and each would waste what was decided meanwhile.
                self._send(upcoming.pop(), meanwhile=None if self._contended else decide_next)
                if upcoming and self._contended:
                    items.extendleft(reversed(upcoming.pop().items))

    def _catch_up(self, items: deque[Item]) -> None:
        """Bring the snapshot up to date, and have a partial one hold what the items need."""
        informer, began = self._informer, time.monotonic()
        catch_up(informer)
        self._note_plugins()
        while informer.is_partial and not self._consumer.closed:
            if not informer.counted:
                self._stand_in_after(time.monotonic() - began)
                informer.lock.release()  # This process may be about to lead.
                time.sleep(_UNTIL_COUNTED)
                informer.lock.acquire()
            elif informer.focus_on([item.key for item in items]):
                return
            else:
                informer.hold_all_for_a_while()
            catch_up(informer)

    def _stand_in_after(self, seconds: float) -> None:
        """Load the whole partition, if work that needs it has waited too long for the leader."""
        if seconds > _SECONDS_WITHOUT_A_LEADER and (
            seconds > _SECONDS_WITH_A_LEADER or not read_backlog(self._informer.space).leader
        ):
            self._informer.hold_all_for_a_while()

    def _note_plugins(self) -> None:
        """Have tasks take a cycle if this worker's filters must see them.

        A worker with no filters says so only once, or two that differ would never agree.
        """
        if has_plugins() != self._informer.has_plugins and (has_plugins() or self._is_new):
            note_plugins(self._informer.space)
        self._is_new = False

    def _note_turns(self) -> None:
        snapshot, now = self._informer.snapshot, self._informer.now
        if self._informer.is_partial:
            self.turns = []
        elif (snapshot.has_turns or self.turns) and abs(
            now - self._turns_at
        ) >= _NOTE_TURNS_EVERY_MS:
            self.turns, self._turns_at = next_tenants(snapshot, now, _TURNS_NOTED), now

    def _decide(self, item: Item, commit: PendingCommit) -> None:
        snapshot = self._informer.snapshot
        if self._just_served.get(item.key):
            commit.end_lease(item, DONE, if_as_assumed=True)
        elif (
            self._consumer.closed
            or item.lost
            or item.key in self._just_served
            or (self._informer.is_partial and served_by(item.key) is not None)
        ):
            commit.end_lease(item, HAND_BACK)
        elif item.key in snapshot.undecodable:
            commit.end_lease(item, Ending("dead", reason=snapshot.undecodable[item.key].message))
        elif snapshot.shadow:
            commit.decide(item, Proposal(item.key))
        elif served_by(item.key) is not None:
            self._serve(item, commit)
        else:
            try:
                with Task(item.key):
                    proposal = propose(snapshot, item.key, self._informer.now)
                    defer_to_cohort(snapshot, proposal)
                if self._informer.is_partial and self._meets_waiters(proposal):
                    proposal.blocked = proposal.takes_turn = True
            except Exception as error:  # The error fails its own key, and not the batch.
                log.warning("%s: %s", item.key, error, exc_info=item.attempts == 1)
                commit.fail(item, str(error) or repr(error))
            else:
                commit.decide(item, proposal)

    def _meets_waiters(self, proposal: Proposal) -> bool:
        """Whether others wait for this room. Only a whole snapshot shows if it is kept for them."""
        lines = self._informer.waiting.wait_queues
        return bool(lines) and any(
            a in lines or a.partition("/")[0] in lines for a in proposal.requested
        )

    def _serve(self, item: Item, commit: PendingCommit) -> None:
        informer, failed = self._informer, []
        snapshot, now = informer.snapshot, informer.now
        closed = set() if "" in self._serving else informer.activations.keys() - self._serving
        if item.attempts > _LAPSES_WHILE_SERVING:
            # Some waiter's cycle may be what kills workers. Under its own lease it fails alone.
            commit.finish_serving(item, closed, best_waiters(snapshot, now), complete=True)
            return
        again_at = None
        commit.keep_room(item, closed)
        if snapshot.shares.by_usage and (gauges := share_lines(snapshot).gauges()):
            used = informer.space.send(ReadPastUsage(gauges)).data["used"]
            snapshot.shares.past_usage = dict(zip(gauges, map(float, used), strict=True))
        with closing(serve(snapshot, now, closed)) as results:
            for found in results:
                match found:
                    case Proposal():
                        self._just_served[found.key] = commit.decide(item, found)
                    case Evictions():
                        commit.evict(item, found)
                    case ServeAgain():
                        again_at = found.at
                    case _:
                        failed.append(found)
                if commit.is_full:
                    break
        commit.finish_serving(item, closed, failed, complete=not commit.is_full, again_at=again_at)
        self._batch_size.has_more_to_serve = commit.is_full and bool(share_lines(snapshot).lines)

    def _send(self, commit: PendingCommit, meanwhile: Callable[[], None] | None = None) -> None:
        leases = self._consumer.leases
        began = leases.now()
        results, lost, conflicts, waits, evicted = commit.send(meanwhile)
        self.throughput.add(waits)
        if lost:
            log.warning("%d leases passed on before the commit: is --lease too short?", len(lost))
            leases.forgive((item for item in commit.items if item.key in lost), if_held_at=began)
        leases.ended(commit.items)
        self._contended = conflicts > 0
        self._batch_size.unplaced_in_bulk += 0 if conflicts else commit.unplaced_in_bulk
        self.conflicts += conflicts
        self.evicted += evicted
        self.scheduled += len(waits)
        self.waited += sum(waits)
        self.results.update(results)

    def _reconcile(self, item: Item) -> None:
        try:
            if self._informer.is_partial:  # The informer became partial after this key was popped.
                complete(self._consumer.leases.end([item], HAND_BACK))
                return
            with Task(item.key):
                self._by_control_key[item.key].reconcile(self._informer)
        except Exception as error:  # The next call tries again.
            log.warning("could not reconcile %s: %s", item.key, error, exc_info=True)
            ending = Ending("backoff", _AFTER_A_BRIDGES_ERROR_MS, reason=str(error)[:1000])
        else:
            ending = DONE
        complete(self._consumer.leases.end([item], ending))
