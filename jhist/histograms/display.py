"""How a table of histograms prints, as text and in a notebook."""

import numpy as np

from jhist._tables.text import aligned_lines, as_html_text, html_block, html_table, printable
from jhist.histograms.cells import just_under
from jhist.histograms.statistics import CellStatistics

_BARS = "·▁▂▃▄▅▆▇█"
_BARS_PER_CELL = 10
_SLIVER = 0.05  # of a bar's step; less than this shows as empty
_HEADERS = 12  # from each end
_UNITS, _TEXT_VARIABLES, _HTML_VARIABLES, _CATEGORIES = 8, 3, 6, 2


def _title(h: CellStatistics) -> str:
    edges = "on shared edges" if h.shared_edges else "on each unit's own edges"
    shape = f"{len(h.units):,} units × {len(h.variables):,} variables"
    return f"Histograms: {shape}, up to {h.n_bins:,} bins {edges}"


def _bar_heights(h: CellStatistics) -> np.ndarray:
    tails = h.quantile([0.01, 0.99])
    low, high = np.nan_to_num([np.fmin.reduce(tails[..., 0]), np.fmax.reduce(tails[..., 1])])
    steps = np.linspace(just_under(low), high, _BARS_PER_CELL + 1, axis=1)
    masses = np.fmax(np.diff(h.cdf(steps)), 0)
    tallest = masses.max(-1, keepdims=True, initial=np.finfo(float).tiny)
    return np.ceil((len(_BARS) - 1) * masses / tallest - _SLIVER).astype(int)


def _grid(h: CellStatistics, most_variables: int) -> list[list[str]]:
    """A header and the first units: a small bar chart, mean ± deviation and count per cell."""
    shown = h[:_UNITS, :most_variables]
    heights, means, deviations = _bar_heights(shown), shown.mean(), shown.std()

    def cell(u: int, j: int) -> str:
        count, levels = shown.counts[u, j], shown.kinds[j]
        if not count:
            return "missing"
        if levels and not levels.ordered:
            shares = shown[u : u + 1, j : j + 1].masses[0, 0, : len(levels.names)]
            largest = [i for i in np.argsort(-shares, kind="stable")[:_CATEGORIES] if shares[i]]
            text = ", ".join(f"{levels.names[i]} {shares[i]:.0%}" for i in largest)
        else:
            bars = "".join(_BARS[height] for height in heights[u, j])
            text = f"{bars} {means[u, j]:.4g} ± {deviations[u, j]:.3g}"
        return f"{text} (n={count:.6g})"

    rows = [["", *map(str, shown.variables)]]
    for u, unit in enumerate(shown.units):
        rows.append([str(unit), *(cell(u, j) for j in range(len(shown.variables)))])
    if len(h.variables) > most_variables:
        rows = [[*row, "…"] for row in rows]
    return rows if len(h.units) <= _UNITS else [*rows, ["…"] * len(rows[0])]


def _readings(h: CellStatistics, most_variables: int) -> list[str]:
    """How the headers were read, once for the variables that have the same ones."""
    texts: dict[str, list[str]] = {}
    for variable, ends in list(h.headers.items())[:most_variables]:
        read = [
            f"{str(header)!r} → " + (f"{low:.10g}" if low == high else f"[{low:.10g}, {high:.10g})")
            for header, (low, high) in ends.items()
        ]
        if len(read) > 2 * _HEADERS:
            read[_HEADERS:-_HEADERS] = [f"… {len(read) - 2 * _HEADERS} more in .headers"]
        texts.setdefault("; ".join(read), []).append(str(variable))
    return [f"Headers of {', '.join(names)}: {text}" for text, names in texts.items()]


def as_text(h: CellStatistics) -> str:
    lines = aligned_lines(_grid(h, _TEXT_VARIABLES))
    return printable("\n".join([_title(h), *lines, *_readings(h, _TEXT_VARIABLES)]))


def as_html(h: CellStatistics) -> str:
    notes = (f"<p><small>{as_html_text(own)}</small></p>" for own in _readings(h, _HTML_VARIABLES))
    return html_block([html_table(_grid(h, _HTML_VARIABLES), _title(h)), *notes])
