"""Words for people, and users' text made safe to show."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Spell out control characters, so that text from a manifest cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def some(names: Sequence[str], most: int = 4) -> str:
    if len(names) <= most:
        return ", ".join(names) or "-"
    return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(seconds, 0):.0f}s"


def shown_state(key: str, state: str, reason: str) -> str:
    """To an RQ user, a job whose pools are busy just waits."""
    return "waiting" if reason == "NoRoom" and key.startswith("Job/") else state
