"""Shares, as tables and sentences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from distq.cli.text import table
from distq.model.share import DEFAULT_FLAVOR
from distq.text import some

Fields = dict[str, Any]

_HEADER = ["SHARE", "COHORT", "RESOURCE", "GUARANTEED", "USED", "BORROWED", "LIMIT"]
_VICTIMS_SHOWN = 10
_REASONS = {
    "InClusterQueue": "it comes later in the same queue",
    "InCohortReclamation": "its queue borrows what this one is guaranteed",
    "InCohortReclaimWhileBorrowing": "its queue borrows, and it has a lower priority",
    "InCohortFairSharing": "its queue has a higher share",
}


def share_table(shares: Fields) -> str:
    rows = []
    for key, share in shares.items():
        whole = [str(share["share"]), str(share["waiting"])]
        parts = share.get("flavors", {"": share})
        lines = [(f, r) for f, part in parts.items() for r in part["guaranteed"] | part["used"]]
        for number, (flavor, resource) in enumerate(lines or [("", "-")]):
            part = parts.get(flavor, share)
            figures = [part[each].get(resource, "0") for each in ("guaranteed", "used", "borrowed")]
            names = [key.partition("/")[2], share["cohort"] or "-"]
            names.append(f"{resource} ({flavor})" if flavor else resource)
            row = [*names, *figures, part["limit"].get(resource, "-"), *whole]
            rows.append(["", "", *row[2:-2], "", ""] if number else row)
    problems = [[key, share["problem"]] for key, share in shares.items() if share["problem"]]
    text = table([*_HEADER, "DOMINANT", "WAITING"], rows)
    return f"{text}\n\n{table(['ADMITS NOTHING', 'WHY'], problems)}" if problems else text


def sharing_text(sharing: Fields) -> Iterator[str]:
    name, cohort = sharing["queue"].partition("/")[2], sharing["cohort"]
    where = f", in the cohort {cohort}, with a dominant share of {sharing['shares'][name]}"
    yield f"Its share is {name}{where if cohort else ''}."
    if sharing["verdict"] in ("fits", "preempt"):
        yield "It would borrow." if sharing["borrowing"] else "It is within that share's guarantee."
    if set(sharing["flavors"].values()) - {DEFAULT_FLAVOR}:
        yield f"Flavors: {', '.join(f'{f} for {r}' for r, f in sharing['flavors'].items())}."
    if borrowers := sharing["borrowers"]:
        amounts = (", ".join(f"{n} {r}" for r, n in each.items()) for each in borrowers.values())
        named = [f"{name} ({amount})" for name, amount in zip(borrowers, amounts, strict=True)]
        yield f"Borrowing: {some(named, 10)}."
    for victim, reason in list(sharing["victims"].items())[:_VICTIMS_SHOWN]:
        yield f"It preempts {victim}, as {_REASONS[reason]} ({reason})."
    if (more := len(sharing["victims"]) - _VICTIMS_SHOWN) > 0:
        yield f"It preempts {more} more."
    if by := sharing["preemptedBy"]:
        yield f"It was preempted by {by['message']} ({by['reason']})."
