"""Which workloads a question is about."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Annotated, get_args

from msgspec import Meta

from distq.cache.snapshot import Snapshot
from distq.cache.workload_index import WorkloadIndex
from distq.errors import InputError
from distq.manifests.kinds import kinds_called
from distq.manifests.shorthand import as_selector, encode_selector
from distq.model.decision import State
from distq.model.selector import Requirement, Selector
from distq.visibility.answers import Paging
from distq.visibility.causes import CAUSES

STATES: tuple[str, ...] = get_args(State)


class Query(Paging, kw_only=True):
    """Each filter that is not empty must hold."""

    state: Annotated[str, Meta(description="One state, or several with commas between.")] = ""
    shown_as: Annotated[str, Meta(description="Likewise, but by the field shownAs.")] = ""
    namespace: str = ""
    kind: Annotated[str, Meta(description="Such as Pod or Job, in any case.")] = ""
    label_selector: Annotated[str, Meta(description="Such as team=a,tier in (web,db).")] = ""
    label: Annotated[str, Meta(description="One key=value, whose value may be any text.")] = ""
    search: Annotated[str, Meta(description="A part of the key or of a label's value.")] = ""
    cause: Annotated[str, Meta(description="What they wait for, or any for all that wait.")] = ""
    account: Annotated[
        str, Meta(description="Those that hold or wait for the room of this limit or pool.")
    ] = ""

    @property
    def is_narrow(self) -> bool:
        """Whether it has any filter but those on states."""
        return any((self.namespace, self.kind, self.label_selector, self.label, self.search))

    def check(self) -> None:
        """Raises InputError, before anything is loaded in vain."""
        self.states(), self.states(as_shown=True), self.causes(), self.kinds(), self.key_before()
        encode_selector(self.label_selector)

    def states(self, *, as_shown: bool = False) -> Collection[str]:
        text = self.shown_as if as_shown else self.state
        named = [name.strip().lower() for name in text.split(",") if name.strip()]
        for name in named:
            if name not in STATES:
                raise InputError(f"{name!r} is not a state: use one of {', '.join(STATES)}")
        return named or STATES

    def causes(self) -> Collection[str | None]:
        if self.cause not in ("", "any", *CAUSES):
            raise InputError(f"{self.cause!r} is not a cause: use any, {', '.join(CAUSES)}")
        return {"": (None, *CAUSES), "any": CAUSES}.get(self.cause, (self.cause,))

    def kinds(self) -> list[str] | None:
        """As they are in keys. None for all."""
        return [kind.key_kind() for kind in kinds_called(self.kind)] if self.kind else None

    def by_text(self, snapshot: Snapshot, keys: Collection[str]) -> set[str] | None:
        """No fewer than those of ``keys`` that pass labels, search and account. None for all."""
        index = snapshot.index
        requirements = self._requirements()
        wanted = [_having(index, r) for r in requirements if r.operator in ("In", "Exists")]
        unwanted = [_having(index, r) for r in requirements if r.operator not in ("In", "Exists")]
        if text := self.search.strip().casefold():
            wanted.append({key for key in keys if text in key.casefold()} | index.containing(text))
        if self.account:
            wanted.append(_on_account(snapshot, self.account))
        if not (wanted or unwanted):
            return None
        found, *others = sorted(wanted, key=len) or [set(keys)]
        for other in others:
            found &= other
        found.difference_update(*unwanted)
        return found

    def keys_among(self, snapshot: Snapshot, keys: Collection[str]) -> list[str]:
        """The keys that pass all but the filters on their states."""
        kinds, wanted = self.kinds(), self.by_text(snapshot, keys)
        return [
            key
            for key in keys
            if (wanted is None or key in wanted)
            and (kinds is None or key.partition("/")[0] in kinds)
            and (not self.namespace or key.split("/")[1:-1] == [self.namespace])
        ]

    def matcher(self) -> Callable[[str, Mapping[str, str]], bool]:
        """The same test as ``keys_among``, of a key and its labels, for what no snapshot has."""
        kinds, selector = self.kinds(), Selector(match_expressions=tuple(self._requirements()))
        namespace, text = self.namespace, self.search.strip().casefold()

        def matches(key: str, labels: Mapping[str, str]) -> bool:
            return (
                (kinds is None or key.partition("/")[0] in kinds)
                and (not namespace or key.split("/")[1:-1] == [namespace])
                and (not selector.match_expressions or selector.matches(labels))
                and (not text or any(text in each.casefold() for each in (key, *labels.values())))
            )

        return matches

    def _requirements(self) -> list[Requirement]:
        selector = as_selector(self.label_selector)
        requirements = [*selector.match_expressions]
        if self.label:
            name, _, value = self.label.partition("=")
            requirements.append(Requirement(name, "In", (value,)))
        return requirements


def _on_account(snapshot: Snapshot, account: str) -> set[str]:
    waits = snapshot.ledger.waiters.waits.items()
    keys = {key for key, wait in waits if account in wait.requested or account in wait.on_pool}
    for gang in keys & snapshot.members.keys():
        keys.update(snapshot.members[gang])
    return keys.union(snapshot.ledger.holders.get(account, ()))


def _having(index: WorkloadIndex, requirement: Requirement) -> set[str]:
    if not requirement.values:
        return index.having_any(requirement.key)
    return set[str]().union(*(index.having(requirement.key, v) for v in requirement.values))
