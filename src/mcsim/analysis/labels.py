"""Users' labels and levels as text."""

from collections.abc import Mapping


def printable(text: str) -> str:
    """Users' text without the control characters that a terminal would act on. Line breaks stay."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def label(level: object) -> str:
    """A level or a name on one line. A whole number has no decimals."""
    text = f"{level:.12g}" if isinstance(level, float) else str(level)
    return text if text.isprintable() else printable(text).replace("\n", "\\n")


def cell_label(levels: Mapping[str, object]) -> str:
    return ", ".join(f"{factor} = {label(level)}" for factor, level in levels.items())
