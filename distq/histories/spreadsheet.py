"""Totals as CSV, in which users' text stays text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

# A spreadsheet would run these as a formula, or turn them into another number or a date.
_FORMULA = re.compile(r"\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\r\n']")
_NUMBER = re.compile(r"\s*[\d.][\d\s.,:/%eE+-]*")
_WHOLE = re.compile(r"0|[1-9][0-9]{0,10}")
_COUNTS = ("count", "failed", "canceled", "ranSeconds", "waitedSeconds")


def as_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would change. One that has it gets two."""
    is_changed = _FORMULA.match(text) or (_NUMBER.fullmatch(text) and not _WHOLE.fullmatch(text))
    return f"'{text}" if is_changed else text


def to_csv(label: str, rows: Sequence[tuple[str, str | None, Mapping[str, Any]]]) -> str:
    """Each row is a period, a value of the label, and its usage."""
    more = sorted(
        {
            (kind, r)
            for *_, row in rows
            for kind in ("resourceSeconds", "resources")
            for r in row[kind]
        },
        key=lambda column: (column[1], column[0] != "resources"),
    )
    names = (name + " seconds" * (kind != "resources") for kind, name in more)
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["day", as_text(label), *_COUNTS, *map(as_text, names)])
    for period, value, row in rows:
        amounts = (row[kind].get(name, 0) for kind, name in more)
        shown = "'(all others)" if value is None else as_text(value)
        writer.writerow([period, shown, *map(row.__getitem__, _COUNTS), *amounts])
    return text.getvalue()
