"""Text that any console can print."""

import sys

_IN_ASCII = str.maketrans(
    {
        "├": "|",
        "└": "`",
        "│": "|",
        "─": "-",
        "→": "->",
        "…": "...",
        "×": "x",
        "−": "-",
        "·": " ",
        "±": "+-",
        "α": "alpha",
    }
    | dict(zip("▁▂▃▄▅▆▇█", "_.:-=+*#", strict=True))
)


def printable(text: str) -> str:
    """As it is if standard output can encode it. Otherwise with ASCII for our signs."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if text.encode(encoding, "ignore").decode(encoding) == text:
        return text
    return text.translate(_IN_ASCII).encode(encoding, "backslashreplace").decode(encoding)
