"""Users' text, made safe to show."""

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
