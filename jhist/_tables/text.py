"""Text for any console, and tables as text or HTML."""

import sys
from html import escape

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


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def aligned_lines(rows: list[list[str]]) -> list[str]:
    """A table, with its columns flush left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def as_html_text(text: str) -> str:
    # A dollar sign in an element of its own cannot pair up into notebook mathematics.
    return escape(text).replace("$", "<span>$</span>")


def html_table(rows: list[list[str]], caption: str = "") -> str:
    """The first row and the first column are headers."""

    def cell(text: str, is_header: bool) -> str:
        tag = "th" if is_header else "td"
        return f'<{tag} style="text-align:left;white-space:nowrap">{as_html_text(text)}</{tag}>'

    lines = (
        "".join(cell(text, not (i and j)) for j, text in enumerate(row))
        for i, row in enumerate(rows)
    )
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    heading = caption and f"<caption>{as_html_text(caption)}</caption>"
    return f'<table class="dataframe">{heading}{body}</table>'  # styled as pandas' tables are


def html_block(parts: list[str]) -> str:
    """One that a notebook does not search for mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def count_of(n: float, noun: str) -> str:
    return f"{n:,} {noun}{'s' * int(n != 1)}"
