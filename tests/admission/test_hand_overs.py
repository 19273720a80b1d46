"""A hand-over takes little work, however many shares wait behind the limit that was full."""

from collections import Counter

import pytest

import distq
from distq.admission import proposals
from distq.waiting.tree import WaitTree

GPU = "nvidia.com/gpu"
SHARES = 60

LIMITS = {
    "a pool": [distq.pool("p", slots=1)],
    "several pools": [distq.pool(name, slots=1) for name in "pqr"],
    "a throttle": [distq.pool("p", slots=1000), distq.throttle("t", count=1)],
}


@pytest.fixture
def work(monkeypatch):
    counts = Counter()

    def count(owner, name, what):
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *args, **more: counts.update([what]) or real(*args, **more)
        )

    count(proposals, "make_plan", "cycles")
    count(WaitTree, "first", "searches")
    return counts


def share(name, guaranteed, *, strict=False, **options):
    made = distq.share(name, guaranteed={GPU: guaranteed}, **options)
    made["items"][1]["spec"]["queueingStrategy"] = "StrictFIFO" if strict else "BestEffortFIFO"
    return made


def submit(scheduler, shares):
    jobs = [{"share": name, "requests": {GPU: 1}, "preemptible": True} for name in shares]
    scheduler.submit_many(jobs)
    scheduler.settle()


def assert_hands_over_cheaply(scheduler, work, spared=()):
    for _ in range(3):
        running = scheduler.named("scheduled")
        scheduler.remove(f"Job/default/{min(running - set(spared))}")
        work.clear()
        while scheduler.worker.step():
            pass
        assert work["cycles"] <= 2
        assert work["searches"] <= 20
        assert len(scheduler.named("scheduled")) == len(running)


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("fair", [False, True], ids=["by age", "fair"])
@pytest.mark.parametrize("strict", [False, True], ids=["best effort", "strict"])
@pytest.mark.parametrize("guaranteed", [2, 0], ids=["guaranteed", "borrowing"])
def test_a_hand_over_tries_few_of_the_shares(scheduler, work, limit, fair, strict, guaranteed):
    names = [f"s{n}" for n in range(SHARES)]
    shares = [share(name, guaranteed, strict=strict) for name in names]
    settings = distq.Settings(fair_sharing=fair, keep_room_after=10)
    scheduler.apply(*LIMITS[limit], *shares, share("lender", 1000), settings=settings)
    submit(scheduler, names * 2)
    assert_hands_over_cheaply(scheduler, work)
    scheduler.advance(20)
    assert_hands_over_cheaply(scheduler, work)


def test_a_hand_over_tries_few_shares_that_have_no_cohort(scheduler, work):
    names = [f"s{n}" for n in range(SHARES)]
    scheduler.apply(*LIMITS["a pool"], *(share(name, 1, cohort=None) for name in names))
    submit(scheduler, names)
    assert_hands_over_cheaply(scheduler, work)


def test_a_hand_over_tries_few_shares_that_take_turns(scheduler, work):
    names = [f"s{n}" for n in range(SHARES)]
    shares = [share(name, 2) for name in names]
    scheduler.apply(*LIMITS["a pool"], *shares, settings=distq.Settings(fair_by="customer"))
    submit(scheduler, names * 2)
    assert_hands_over_cheaply(scheduler, work)


@pytest.mark.parametrize("fair", [False, True], ids=["by age", "fair"])
def test_no_share_looks_for_victims_among_borrowers_on_another_pool(scheduler, work, fair):
    names = [f"s{n}" for n in range(SHARES)]
    shares = [share("borrower", 0), *(share(name, 1) for name in names)]
    pools = [distq.pool(name, slots=1) for name in "pq"]
    scheduler.apply(*pools, *shares, settings=distq.Settings(fair_sharing=fair))
    options = {"requests": {GPU: 1}, "preemptible": True}
    borrower = scheduler.queue("q", share="borrower", **options).enqueue("os.getpid")
    for name in names:
        scheduler.queue("p", share=name, **options).enqueue("os.getpid")
    scheduler.settle()
    assert_hands_over_cheaply(scheduler, work, spared=[borrower.id])
