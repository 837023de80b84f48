"""Long tables whose bins are labels in one column. They are read as wide tables."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jhist._tables.frames import Frame, Name, factorize, find_name, listed, object_array, tidy
from jhist.histograms.readers.columns import ordered_levels
from jhist.histograms.readers.intervals import Options, Overlap
from jhist.histograms.readers.packing import Built
from jhist.histograms.readers.sheets import Sheet
from jhist.histograms.readers.totals import total_columns
from jhist.histograms.validation import cell_name


class Rows(NamedTuple):
    """The rows that count, by their numbers in the frame, with each one's unit and variable."""

    numbers: np.ndarray
    unit: np.ndarray
    variable: np.ndarray
    units: np.ndarray
    variables: np.ndarray

    @property
    def cell(self) -> np.ndarray:
        return self.unit * len(self.variables) + self.variable


def labels_in(table: Frame, column: Name) -> tuple[np.ndarray, np.ndarray]:
    """As `factorize`, but ordered categories keep their order."""
    codes, labels = factorize(table, [column])
    if not (levels := [tidy(level) for level in ordered_levels(table.get_column(column))]):
        return codes, labels
    order = np.argsort([levels.index(label) for label in labels])
    return np.append(np.argsort(order), -1)[codes], object_array(labels[order].tolist())


class Labelled(NamedTuple):
    """Each of the `rows` has its label's number in `codes`, and one of the `weights`."""

    rows: Rows
    codes: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    ignore: Sequence[Name]

    def read[Result: Built](
        self, assemble: Callable[[list[Sheet]], Result], options: Options
    ) -> Result:
        """Units share their bins if they can. A bin that one does not list is then empty."""
        sheets = [self._sheet(j) for j in range(len(self.rows.variables))]
        if not options.cumulative:
            try:
                return assemble([s._replace(table=np.nan_to_num(s.table)) for s in sheets])
            except Overlap:
                pass
        return assemble([part for sheet in sheets for part in _by_labels(sheet)])

    def _sheet(self, j: int) -> Sheet:
        """One variable, with NaN for the bins that a unit does not list."""
        rows, own = self.rows, np.flatnonzero(self.rows.variable == j)
        units, down = np.unique(rows.unit[own], return_inverse=True)
        names, across = np.unique(self.codes[own], return_inverse=True)
        places, headers = down * len(names) + across, self.labels[names].tolist()
        for faulty, cause in (
            (np.bincount(places)[places] > 1, "is listed twice"),
            (np.isnan(self.weights[own]), "has no weight (NaN)"),
        ):
            if faulty.any():
                where = cell_name(rows.units[rows.unit[own[faulty.argmax()]]], rows.variables[j])
                raise ValueError(f"{where}: the bin {headers[across[faulty.argmax()]]!r} {cause}.")
        table = np.full((len(units), len(names)), np.nan)
        table[down, across] = self.weights[own]
        ignored = [find_name(name, self.labels.tolist(), "label") for name in listed(self.ignore)]
        kept = [name for name in headers if name not in ignored]
        totals = {name: table[:, headers.index(name)] for name in total_columns(kept)}
        bins = [i for i, name in enumerate(headers) if name not in (*totals, *ignored)]
        aside = np.nan_to_num(table[:, [name in ignored for name in headers]])
        named = rows.variables[j], rows.units[units].tolist(), [headers[i] for i in bins]
        return Sheet(*named, table[:, bins], totals, aside)


def _by_labels(sheet: Sheet) -> list[Sheet]:
    """One for each set of labels that some units have."""
    sets, firsts, numbers = np.unique(~np.isnan(sheet.table), True, True, axis=0)
    parts = []
    for number in np.argsort(firsts):
        rows, columns = np.flatnonzero(numbers == number), np.flatnonzero(sets[number])
        names = [sheet.units[i] for i in rows], [sheet.headers[i] for i in columns]
        totals = {name: total[rows] for name, total in sheet.totals.items()}
        table = sheet.table[np.ix_(rows, columns)]
        parts.append(Sheet(sheet.variable, *names, table, totals, sheet.aside[rows]))
    return parts
