"""Histograms from raw records, in one call or chunk by chunk."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol, runtime_checkable

import narwhals as nw
import numpy as np

from jhist._device.arithmetic import ratio
from jhist._device.primitives import Values
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist._tables.checks import check_choice
from jhist._tables.frames import (
    Frame,
    Name,
    Series,
    Table,
    factorize,
    find_name,
    is_saved_index,
    is_unnamed,
    listed,
    numbers,
    open_frame,
)
from jhist.histograms.cells import pad_bins
from jhist.histograms.levels import Kinds, Levels
from jhist.histograms.readers import binning, resolution
from jhist.histograms.readers import columns as kinds_of
from jhist.histograms.readers.binning import BinsLike
from jhist.histograms.readers.counting import OUTSIDE, STRATEGIES, Records, are_points, tabulate
from jhist.histograms.readers.pushdown import FEW_RECORDS, Engine, with_values
from jhist.histograms.readers.totals import is_total
from jhist.histograms.store import Store

_USUAL_BINS = 32  # for the strategies that do not choose their own number


@runtime_checkable
class Earlier(Protocol):
    """A table whose edges and categories new records are to take."""

    variables: np.ndarray
    kinds: Kinds
    store: Store


def from_samples[Result](
    cls: Callable[..., Result],
    records: Table,
    by: Name,
    columns: Name = None,
    bins: BinsLike = "auto",
    *,
    strategy: str = "adaptive",
    weights: Name = None,
    categorical: Name = (),
    outside: str | None = None,
    drop_empty: bool = False,
    keep_empty: bool = False,
) -> Result:
    """Summarise raw records as one unit for each value of a key.

    Missing values are left out variable by variable, and `counts` tells how many were used.
    Records with no key are left out with a warning.

    Parameters
    ----------
    records : dataframe
        A pandas, polars or pyarrow table, or a lazy one: DuckDB's, Polars's or Spark's. A lazy one
        is counted by its own engine, unless each unit is to have its own edges.
    by : name or list of names
        The key or keys. Units come in their order of first appearance.
    columns : name or list of names, optional
        By default, the variables of an earlier table in `bins`, or else all but the keys and
        weights that hold numbers, booleans, durations (taken in seconds) or ordered categories.
        Text that is named here is unordered categories, up to 1,000 a variable.
    bins : "auto", "sturges", int, sequence, dict or Histograms, default "auto"
        "auto" takes as many as keep Wasserstein distances within 5% of the records' own, from 32 to
        1,024, while the table stays under 512 MB; with another `strategy`, 32. A count is at most
        100,000. Given edges make bins that are closed on the left, and the last on both sides. A
        dict has a count or edges for each column. An earlier table lends its edges and categories.
    strategy : {"adaptive", "equal_width", "equal_mass", "sturges"}, default "adaptive"
        How a number of bins is placed. The first two give all units the same edges; "adaptive"
        follows crowded values and long tails. The others bin each unit on its own, at its
        quantiles or as R's `hist()` does.
    weights : name, optional
        A column of survey weights. `sample_sizes` are then Kish's effective numbers.
    categorical : name or list of names, optional
        Columns to read as unordered categories whatever their type, such as numbered regions.
    outside : {"raise", "widen", "clip", "drop"}, optional
        What becomes of values beyond given edges. "widen" adds bins for them, and "clip" counts
        them in the end bins. The default is "widen" for an earlier table's edges, or else "raise".
    drop_empty, keep_empty : bool, default False
        A unit with an empty cell is refused, unless it is left out or the cell is kept as missing.

    Returns
    -------
    Histograms
        A table of counts, or of sums of weights.

    Examples
    --------
    >>> records = pd.DataFrame({"town": list("AAABB"), "age": [3, 7, 15, 12, 18]})
    >>> h = jhist.Histograms.from_samples(records, by="town", bins=[0, 10, 20])
    >>> h.units.tolist(), h.weights.tolist()
    (['A', 'B'], [[[2.0, 1.0]], [[0.0, 2.0]]])
    """
    strategy = check_choice("strategy", strategy, STRATEGIES)
    if isinstance(bins, str):
        name = check_choice("bins, as a name,", bins, ("auto", *STRATEGIES))
        strategy = strategy if name == "auto" else name
        strategy = "auto" if strategy == "adaptive" else strategy
        bins = _USUAL_BINS
    earlier = bins if isinstance(bins, Earlier) else None
    outside = outside or ("raise" if earlier is None else "widen")
    outside = check_choice("outside", outside, (*OUTSIDE, "widen"))
    known = _levels_of(earlier)
    lazy = nw.from_native(records, pass_through=True)
    pushed = isinstance(lazy, nw.LazyFrame) and strategy not in ("equal_mass", "sturges")
    frame = lazy.head(FEW_RECORDS + 1).collect() if pushed else open_frame(records)
    pushed = pushed and len(frame) > FEW_RECORDS
    keys = [find_name(key, frame.columns) for key in listed(by)]
    weights = None if weights is None else find_name(weights, frame.columns)
    if pushed:
        frame = with_values(frame, lazy, [*listed(columns), *listed(categorical), *known])
    data, lost = _read(frame, keys, columns, weights, categorical, known)
    engine = None
    if pushed:
        # Later rows are read as the first were.
        alike = dict(zip(data.variables, data.kinds, strict=True))
        engine = Engine(
            lazy, keys, weights, data, lambda rows: _read(rows, keys, None, weights, (), alike)[0]
        )
    if not (n := len((engine or data).units)):
        raise ValueError(f"The table has no rows with a value for {by!r}.")
    chosen = _bins_for(
        data, resolution.most_bins(n * len(data.variables)) if strategy == "auto" else bins
    )
    if engine:
        data, (edges, counts, sums) = engine.tabulate(chosen, strategy, outside, known)
    else:
        edges, counts, sums = tabulate(data, chosen, strategy, outside)
    _warn_of_lost(engine.lost if engine else lost, by)
    return cls(
        edges,
        counts,
        data.units,
        data.variables,
        drop_empty=drop_empty,
        keep_empty=keep_empty,
        sample_sizes=True if sums is None else _effective_sizes(sums),
        backend=data.backend,
        kinds=data.kinds,
    )


def from_chunks[Result](
    cls: Callable[..., Result],
    chunks: Iterable[Table],
    by: Name,
    columns: Name = None,
    *,
    bins: BinsLike = None,
    weights: Name = None,
    categorical: Name = (),
    outside: str = "raise",
    drop_empty: bool = False,
    keep_empty: bool = False,
) -> Result:
    """Summarise raw records that arrive one table at a time, on fixed edges.

    Parameters
    ----------
    chunks : iterable of dataframes
        A unit's records may be spread over any of them.
    by : name or list of names
        The key or keys. Units come in their order of first appearance.
    columns : name or list of names, optional
        As for `from_samples`. The first chunk settles them.
    bins : sequence, dict or Histograms, optional
        Edges, a dict of them by column, or an earlier table. Only categories need none.
    weights : name, optional
        A column of survey weights.
    categorical : name or list of names, optional
        Columns to read as unordered categories whatever their type.
    outside : {"raise", "clip", "drop"}, default "raise"
        What becomes of values beyond the edges. "clip" counts them in the end bins.
    drop_empty, keep_empty : bool, default False
        A unit with an empty cell is refused, unless it is left out or the cell is kept as missing.

    Returns
    -------
    Histograms
        What `from_samples` gives for all the records on these edges.

    Examples
    --------
    >>> records = pd.DataFrame({"town": list("AAABB"), "age": [3, 7, 15, 12, 18]})
    >>> chunks = records[:2], records[2:]
    >>> jhist.Histograms.from_chunks(chunks, by="town", bins=[0, 10, 20]).weights.tolist()
    [[[2.0, 1.0]], [[0.0, 2.0]]]
    """
    outside = check_choice("outside", outside, OUTSIDE)
    position: dict[Name, int] = {}
    known = _levels_of(bins if isinstance(bins, Earlier) else None)
    # Each cell's sums of weights and of their squares, and then its counts.
    totals: np.ndarray = np.zeros((0, 0, 0))
    for chunk in chunks:
        frame = open_frame(chunk)
        keys = [find_name(key, frame.columns) for key in listed(by)]
        own = None if weights is None else find_name(weights, frame.columns)
        data, lost = _read(frame, keys, None if position else columns, own, categorical, known)
        _warn_of_lost(lost, by)
        if not len(data.units):
            continue
        if not position:
            variables, first_kinds = data.variables, data.kinds
            _require_known_kinds(data, bins)
        known = dict(zip(variables, data.kinds, strict=True))
        chosen = _bins_for(data, _USUAL_BINS if bins is None or isinstance(bins, str) else bins)
        if any(isinstance(entry, int) for entry in chosen):
            raise ValueError("Chunks need explicit edges in bins: a count depends on all values.")
        edges, counts, sums = fetch(tabulate(data, chosen, "adaptive", outside))
        sums = np.zeros((2, *counts.shape[:2])) if sums is None else sums
        added = np.dstack([*sums, counts])
        rows = [position.setdefault(unit, len(position)) for unit in data.units]
        if len(position) > len(totals) or added.shape[2] > totals.shape[2]:
            grown = np.zeros((2 * len(position), *added.shape[1:]))
            kept = totals[: len(position)].reshape(-1, added.shape[1], totals.shape[2] or 1)
            grown[: len(kept)] = pad_bins(kept, added.shape[2], "constant")
            totals = grown
        totals[rows] += added
    if not position:
        raise ValueError(f"The chunks have no rows with a value for {by!r}.")
    totals, kinds = totals[: len(position)], list(known.values())
    for j, (first, own) in enumerate(zip(first_kinds, kinds, strict=True)):
        if (
            first
            and own
            and own != first
            and [*first.names] == sorted(first.names)
            and not isinstance(bins, Earlier)
        ):
            # As one call would have them, whichever came first.
            order = np.array(sorted(range(len(own.names)), key=own.names.__getitem__))
            totals[:, j, 2 : 2 + len(order)] = totals[:, j, 2 + order]
            kinds[j] = own._replace(names=tuple(sorted(own.names)))
    return cls(
        edges,
        totals[..., 2:],
        list(position),
        variables,
        drop_empty=drop_empty,
        keep_empty=keep_empty,
        sample_sizes=weights is None or _effective_sizes(np.moveaxis(totals[..., :2], -1, 0)),
        backend=data.backend,
        kinds=tuple(kinds),
    )


def _require_known_kinds(first: Records, bins: BinsLike) -> None:
    """A column with no value is read as numbers, which only edges given for it can confirm."""
    if bins is not None and not isinstance(bins, Mapping):
        return
    with_edges = [find_name(name, first.variables, "variable") for name in bins or ()]
    for name, values, levels in zip(first.variables, first.values, first.kinds, strict=True):
        if not levels and name not in with_edges and np.isnan(values).all():
            raise ValueError(
                f"Column {name!r} is empty in the first chunk, which settles its kind. Give its "
                "edges in bins or, if it holds categories, start with a chunk that has some."
            )


@portable()
def _effective_sizes(sums: Values) -> Values:
    """Kish's, from the sums of weights and of their squares."""
    return ratio(sums[0], sums[1]) * sums[0]


def _levels_of(earlier: Earlier | None) -> dict[Name, Levels | None]:
    return (
        {} if earlier is None else dict(zip(earlier.variables.tolist(), earlier.kinds, strict=True))
    )


def _bins_for(data: Records, bins: BinsLike) -> list[int | np.ndarray]:
    if not isinstance(bins, Earlier):
        return binning.by_variable(bins, data.variables, data.kinds)
    if not bins.store.shared_edges:
        raise ValueError(
            "The table given as bins has no edges that its units share. Rebin it first."
        )
    names, held, chosen = bins.variables.tolist(), bins.store.held(), []
    for name, levels in zip(data.variables, data.kinds, strict=True):
        j = names.index(find_name(name, names, "variable"))
        edges = bins.store.edges.host[j]
        # What follows the last edge is padding, unless it is a point that holds mass.
        last = int(np.searchsorted(edges, edges[-1]))
        point = not last or held[j, last:].any() or are_points(edges[: last + 2])
        chosen.append(levels.edges if levels else edges[: last + 1 + point])
    return [*chosen]


def _warn_of_lost(count: int, by: Name) -> None:
    if count:
        warnings.warn(f"Left out {count:,} record(s) with no {by!r}.", stacklevel=3)


def _is_no_variable(column: Series) -> bool:
    """A saved index, or what a separator at the end of each line leaves."""
    return is_saved_index(column) or (
        is_unnamed(column.name) and column.null_count() == len(column)
    )


def _without_total(
    codes: np.ndarray, units: np.ndarray, values: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """A spreadsheet's last row may add up the others."""
    if (
        len(units) < 2
        or not is_total(units[-1])
        or len(rows := np.flatnonzero(codes == len(units) - 1)) > 1
    ):
        return codes, units
    sums = [(own[rows[0]], np.nansum(own) - own[rows[0]]) for own in values]
    if not any(np.isclose(total, rest, rtol=1e-3) for total, rest in sums):
        return codes, units
    return np.where(codes == len(units) - 1, -1, codes), units[:-1]


def _read(
    frame: Frame,
    keys: list[Name],
    columns: Name,
    weights: Name,
    categorical: Name,
    known: dict[Name, Levels | None],
) -> tuple[Records, int]:
    """Also counts the records that have no key.

    Variables that are `known` keep their levels, and are the default columns.
    """
    if not keys:
        raise ValueError("by must name the column or columns that tell the units apart.")
    unordered = [find_name(name, frame.columns) for name in listed(categorical)]
    if columns is None and known:
        columns = list(known)
    elif columns is None:
        others = [name for name in frame.columns if name not in (*keys, weights)]
        others = [name for name in others if not _is_no_variable(frame.get_column(name))]
        columns = [c for c in others if c in unordered or kinds_of.has_numbers(frame.get_column(c))]
        if skipped := [name for name in others if name not in columns]:
            warnings.warn(
                f"Left out {skipped}: not numbers. Name the columns to use, and text among them "
                "will be categories.",
                stacklevel=3,
            )
    variables = [find_name(name, frame.columns) for name in listed(columns)]
    variables += [name for name in unordered if name not in variables]
    if not variables:
        raise ValueError("There is no numeric column to summarise.")
    codes, units = factorize(frame, keys)
    read = [kinds_of.read(frame, name, name in unordered, known) for name in variables]
    values, kinds = [own for own, _ in read], tuple(levels for _, levels in read)
    lost = 0
    if (keyless := codes < 0).any():
        lost = int(np.any([~np.isnan(own[keyless]) for own in values], axis=0).sum())
    codes, units = _without_total(codes, units, values)
    if weights is not None:
        name, weights = weights, numbers(frame, weights)
        if (bad := ~(np.isfinite(weights) & (weights >= 0)) & (codes >= 0)).any():
            row = bad.argmax()
            raise ValueError(
                f"Unit {units[codes[row]]!r}: weight column {name!r} is {weights[row]} in row "
                f"{row}. Weights must be present, finite and not negative."
            )
        codes = np.where(weights > 0, codes, -1)
    backend = frame.implementation.value
    return Records(codes, values, weights, units, variables, kinds, backend), lost
