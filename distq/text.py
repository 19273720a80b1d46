"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """Spell out control characters, so that text from a manifest cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
