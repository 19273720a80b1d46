import random
from typing import NamedTuple

from distq.waiting.min_tree import MinTree


class Entry(NamedTuple):
    order: str
    least: tuple


def test_it_finds_what_a_sorted_list_would_and_looks_at_little():
    chance, tree, entries, tests = random.Random(1), MinTree(), set(), []
    for n in range(12_000):
        if entries and chance.random() < (0.2 if n < 6000 else 0.8):
            entries.remove(entry := chance.choice([min(entries), next(iter(entries))]))
            tree.remove(entry)
        else:
            entries.add(entry := Entry(f"{chance.random():.15f}", (chance.randrange(9999), n % 2)))
            tree.add(entry)
        if n % 100 == 0:
            bound = chance.randrange(9999)
            found = list(
                tree.passing(lambda least, order, b=bound: least[0] < b and not least[1], "0.7")
            )
            assert found == sorted(
                e for e in entries if e.least[0] < bound and not e.least[1] and e.order < "0.7"
            )
        if n == 6000:
            smallest = min(entry.least[0] for entry in entries)
            first = next(
                tree.passing(lambda least, order, s=smallest: tests.append(1) or least[0] <= s)
            )
            assert (first.least[0], len(entries) > 3000, len(tests) < 64) == (smallest, True, True)
