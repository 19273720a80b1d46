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


def in_a_row(clauses: Sequence[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))


def duration(seconds: float | None, *, tenths: bool = False) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f}{unit}" if tenths else f"{int(seconds // size)}{unit}"
    return f"{max(seconds, 0):.{int(tenths)}f}s"


def shown_state(key: str, state: str, reason: str) -> str:
    """To an RQ user, a job whose pools are busy just waits."""
    return "waiting" if reason == "NoRoom" and key.startswith("Job/") else state


def error_line(error: BaseException) -> str:
    """Return an exception's class and message as one short line, and a group's first member too."""
    try:
        line = " ".join(f"{type(error).__name__}: {error}"[:2000].split()).removesuffix(":")
    except Exception:  # Its own __str__ is at fault.
        line = type(error).__name__
    if isinstance(error, BaseExceptionGroup):
        line = f"{line}: {error_line(error.exceptions[0])}"
    # A cut URL would show the start of its password, which only a whole one has masked.
    short = line if len(line) <= 300 else line[:300].rpartition(" ")[0] + " ..."
    return short.encode(errors="replace").decode()
