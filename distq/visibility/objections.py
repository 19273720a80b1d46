"""What the filters held against the clusters that they removed: which label, or which taint."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from distq.framework.capacity import CAPACITY
from distq.framework.plugins.selectors import matching
from distq.framework.profile import Outcome, Profile, Wishes
from distq.framework.table import Bits, Table
from distq.model.taint import TAINT, Taint
from distq.text import some

_BY_SELECTOR = ("Predicate", "ClusterAffinity", "PoolSelector")
_PLAIN = {CAPACITY: "have no room for it", "QueueName": "serve another queue"}
_SINGULAR = {"have": "has", "do": "does", "serve": "serves"}


def objections(profile: Profile[Any], outcome: Outcome) -> list[str]:
    """Clauses such as "2 do not match env=prod", which count each removed cluster once."""
    if outcome.ranking is None or outcome.cycle is None:
        return []
    table, before, clauses = outcome.ranking.table, outcome.ranking.candidates, []
    for name, left in outcome.ranking.filtered:
        removed, before = before & ~left, left
        wishes = profile.wishes(outcome.cycle) if removed else Wishes()
        for bits, words in _against(table, name, wishes, removed) if removed else ():
            if count := (bits & removed).bit_count():
                verb, _, rest = words.partition(" ")
                clauses.append(f"{count:,} {_SINGULAR[verb] if count == 1 else verb} {rest}")
                removed &= ~bits
    return clauses


def _against(
    table: Table[Any], name: str, wishes: Wishes, removed: Bits
) -> Iterator[tuple[Bits, str]]:
    """Sets of clusters, each with a predicate in the plural. The last has whichever are left."""
    if name in _BY_SELECTOR and wishes.selectors:
        unmatched = removed
        for selector in wishes.selectors:
            unmatched &= ~matching(table, selector)
        yield unmatched, f"do not match {' or '.join(each.text() for each in wishes.selectors)}"
    if name == "TaintToleration":
        tainted, texts = 0, []
        for taint, bits in table.values(TAINT).items():
            is_tolerated = any(each.matches(taint) for each in wishes.tolerations)
            if bits & removed and not (is_tolerated or taint.effect in wishes.mild_effects):
                tainted |= bits
                texts.append(_text(taint))
        which = "the untolerated taint" if len(texts) == 1 else "an untolerated taint among"
        yield tainted, f"have {which} {some(sorted(texts))}"
    yield removed, _PLAIN.get(name, f"do not pass the filter {name}")


def _text(taint: Taint) -> str:
    return f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"
