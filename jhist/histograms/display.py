"""How a table of histograms prints, as text and in a notebook."""

from html import escape
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jhist.histograms.container import Histograms

_BARS = "·▁▂▃▄▅▆▇█"


def _title(h: "Histograms") -> str:
    edges = "on shared edges" if h.shared_edges else "on each unit's own edges"
    return (
        f"Histograms: {len(h):,} units × {h.shape[1]:,} variables, up to {h.n_bins:,} bins {edges}"
    )


def _grid(h: "Histograms", most_variables: int) -> list[list[str]]:
    """A header and the first units: a small bar chart, mean ± deviation and count per cell."""
    shown = h[:8, :most_variables]
    tails = shown.quantile([0.01, 0.99])
    low, high = tails[..., 0].min(0), tails[..., 1].max(0)
    steps = np.linspace(np.nextafter(low, -np.inf), high, 11, axis=1)
    masses = np.maximum(np.diff(shown.cdf(steps)), 0)
    heights = np.ceil(8 * masses / masses.max(-1, keepdims=True, initial=1e-300) - 0.05).astype(int)
    means, deviations = shown.mean(), shown.std()
    rows = [["", *map(str, shown.variables)]]
    for u, unit in enumerate(shown.units):
        cells = [
            f"{''.join(_BARS[height] for height in heights[u, j])} "
            f"{means[u, j]:.4g} ± {deviations[u, j]:.3g} (n={shown.counts[u, j]:.6g})"
            for j in range(shown.shape[1])
        ]
        rows.append([str(unit), *cells])
    if shown.shape[1] < h.shape[1]:
        rows = [[*row, "…"] for row in rows]
    return rows if len(shown) == len(h) else [*rows, ["…"] * len(rows[0])]


def as_text(h: "Histograms") -> str:
    rows = _grid(h, 3)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join([_title(h), *lines])


def as_html(h: "Histograms") -> str:
    def cell(text: str, tag: str) -> str:
        # A dollar sign in an element of its own cannot pair up into notebook mathematics.
        text = escape(text).replace("$", "<span>$</span>")
        return f'<{tag} style="text-align:left;white-space:nowrap">{text}</{tag}>'

    lines = (
        "".join(cell(text, "td" if i and j else "th") for j, text in enumerate(row))
        for i, row in enumerate(_grid(h, 6))
    )
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{_title(h)}</caption>{body}</table>'
    )
