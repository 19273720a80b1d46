"""Random histories of permits and jobs, against a plain reference. No distq process runs."""

import random
from dataclasses import dataclass

import pytest

import distq
from tests.permits.driving import Process, leftovers
from tests.support import SteppedScheduler
from tests.tasks.driving import seeds

COUNT, STARTS, TOKENS, INTERVAL, LEASE = 3, 6, 100, 4000, 3000
ALIVE_FOR, CLAIMED_WITHIN = 3000, 2000


@dataclass
class Ask:
    process: Process
    tokens: int
    priority: int
    is_counted: bool
    started_at: int | None = None
    ends_at: int = 0
    is_settled: bool = False


class World:
    def __init__(self, scheduler, chance):
        self.scheduler, self.chance, self.now = scheduler, chance, 0
        self.live, self.frozen = [Process(scheduler, f"p{n}") for n in range(3)], []
        self.waiting, self.started, self.spent, self.closed_until = {}, {}, [], -(10**9)
        self.last_trouble = -(10**9)
        scheduler.store(
            distq.throttle("llm", rate=f"{STARTS}/4s", rates={"tokens": f"{TOKENS}/4s"}),
            distq.throttle("n", selector={"counted": "yes"}, count=COUNT),
        )

    def used(self):
        recent = [each for each in self.spent if each[0] > self.now - INTERVAL]
        return sum(starts for _, starts, _ in recent), sum(tokens for *_, tokens in recent)

    def holders(self):
        return [n for n, ask in self.started.items() if ask.is_counted and ask.ends_at > self.now]

    def fits(self, ask):
        starts, tokens = self.used()
        has_slot = not ask.is_counted or len(self.holders()) < COUNT
        is_open = self.now >= self.closed_until
        return has_slot and is_open and starts < STARTS and tokens + ask.tokens <= TOKENS

    def note_start(self, name):
        ask = self.waiting.pop(name)
        assert self.fits(ask), f"{name} has passed a limit"
        ask.started_at, ask.ends_at, ask.charge = (
            self.now,
            self.now + LEASE,
            [self.now, 1, ask.tokens],
        )
        self.spent.append(ask.charge)
        self.started[name] = ask

    def collect(self):
        for _ in range(2):  # One caller's timers may grant another's permits.
            for process in self.live:
                own = [n for n in self.holders() if self.started[n].process is process]
                for name in own:
                    self.started[name].ends_at = self.now + LEASE
                for name in process.collect(*own):
                    self.note_start(name)
                assert "lost" not in process.reply

    def check_nobody_is_left_waiting(self):
        """The best waiter's room is its own, unless the dead or a back-off's pace hold it up."""
        is_calm = self.now > max(
            self.last_trouble + ALIVE_FOR + 10_000, self.closed_until + INTERVAL
        )
        order = sorted(self.waiting.values(), key=lambda ask: -ask.priority)
        assert not (is_calm and order and self.fits(order[0]))

    def take(self):
        chance, name = self.chance, f"n{self.chance.getrandbits(32)}"
        ask = Ask(
            chance.choice(self.live),
            chance.choice([1, 10, 40, 90]),
            chance.choice([0, 0, 1]),
            chance.random() < 0.5,
        )
        options = {"labels": {"counted": "yes" if ask.is_counted else "no"}, "lease": LEASE // 1000}
        reply = ask.process.take(
            name, wait=chance.random() < 0.8, priority=ask.priority, tokens=ask.tokens, **options
        )
        if "obstacle" not in reply:
            self.waiting[name] = ask
        if "grant" in reply:
            self.note_start(name)

    def _one_of(self, asks):
        names = [name for name, ask in asks.items() if ask.process in self.live]
        return self.chance.choice(names) if names else None

    def release(self):
        if name := self._one_of({n: self.started[n] for n in self.holders()}):
            self.started[name].process.release(name)
            self.started[name].ends_at = 0

    def give_up(self):
        if name := self._one_of(self.waiting):
            self.waiting.pop(name).process.give_up(name)

    def settle(self):
        if not (name := self._one_of({n: a for n, a in self.started.items() if not a.is_settled})):
            return
        ask, cost = self.started[name], self.chance.choice([0, 5, 30, 150])
        ask.is_settled = True
        ask.process.settle(name, tokens=cost)
        ask.charge[2] = min(cost, ask.tokens)
        for _ in range(cost - ask.tokens):
            self.spent.append([self.now + self.used()[1] // TOKENS * INTERVAL, 0, 1])
        if self.frozen:  # What the frozen had been granted was reserved before the excess came.
            self.last_trouble = self.now

    def back_off(self):
        if name := self._one_of(self.started):
            self.started[name].process.back_off(name, 1.5)
            self.closed_until = max(self.closed_until, self.now + 1500)

    def advance(self):
        self.now += (step := self.chance.choice([1, 100, 500, 1000]))
        self.scheduler.clock.advance(step / 1000)

    def kill(self):
        """Or freeze for good, which looks the same."""
        self.frozen.append(dead := self.live.pop(self.chance.randrange(len(self.live))))
        self.live.append(Process(self.scheduler, f"p{len(self.frozen) + 2}"))
        self.waiting = {n: ask for n, ask in self.waiting.items() if ask.process is not dead}
        self.last_trouble = self.now


WEIGHTS = {
    "take": 30,
    "release": 12,
    "give_up": 4,
    "settle": 8,
    "back_off": 0.5,
    "advance": 40,
    "kill": 0.5,
}


@pytest.mark.parametrize("seed", seeds(6))
def test_no_limit_is_passed_nobody_is_left_waiting_and_nothing_stays(real, clock, seed):
    scheduler, chance = SteppedScheduler(real, clock), random.Random(seed)
    world = World(scheduler, chance)
    for step in chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=300):
        getattr(world, step)()
        world.collect()
        world.check_nobody_is_left_waiting()
    assert len(world.started) > 5 and scheduler.violations() == []
    for name, ask in world.waiting.items():
        ask.process.give_up(name)
    clock.advance(15)
    world.live[0].collect()
    assert leftovers(real) == set()
