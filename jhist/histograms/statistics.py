"""The statistics of a `Histograms` table's cells."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike

from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist._tables.checks import check_choice, unmasked
from jhist._tables.frames import Name, Table, build_row_frame, object_array
from jhist.histograms import cells, summaries
from jhist.histograms.table import CellTable


class CellStatistics(CellTable):
    """The part of `Histograms` that summarises each cell."""

    def mean(self, output: str = "numpy") -> np.ndarray | Table:
        """Compute the mean of each cell.

        Parameters
        ----------
        output : {"numpy", "frame"}, default "numpy"
            An array, or a frame labelled with the names of units and variables.

        Returns
        -------
        ndarray or dataframe (n, p)
            NaN for missing cells and for unordered categories.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h.mean("frame")
            age
        A   7.5
        B  12.5
        """
        return self._as(output, self._of_numbers(self.store.means.host))

    def std(self, output: str = "numpy") -> np.ndarray | Table:
        """Compute the standard deviation of each cell, with the spread inside its bins.

        Parameters
        ----------
        output : {"numpy", "frame"}, default "numpy"
            An array, or a frame labelled with the names of units and variables.

        Returns
        -------
        ndarray or dataframe (n, p)
            NaN for missing cells and for unordered categories.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h.std().round(2).tolist()
        [[5.2], [5.2]]
        """
        return self._as(output, self._of_numbers(np.sqrt(self.store.variances.host)))

    def skewness(self, output: str = "numpy") -> np.ndarray | Table:
        """Compute the skewness of each cell.

        Parameters
        ----------
        output : {"numpy", "frame"}, default "numpy"
            An array, or a frame labelled with the names of units and variables.

        Returns
        -------
        ndarray or dataframe (n, p)
            0 for a single point, and NaN for missing cells and for unordered categories.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h.skewness().round(2).tolist()
        [[0.67], [-0.67]]
        """
        third = self.store.statistic(cells.third_moment)
        return self._as(output, self._of_numbers(_skewness(third, self.store.variances.resident)))

    def quantile(self, t: ArrayLike, output: str = "numpy") -> np.ndarray | Table:
        """Compute quantiles of each cell.

        Parameters
        ----------
        t : float or sequence of m floats
            Levels from 0 to 1. Those two give where the mass begins and ends.
        output : {"numpy", "frame"}, default "numpy"
            A frame has a row for each unit and, for a list of levels, columns like "income:p95".

        Returns
        -------
        ndarray (n, p) or (n, p, m), or dataframe
            NaN for missing cells and for unordered categories.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h.quantile([0.25, 0.75], "frame").round(1)
           age:p25  age:p75
        A      3.3     10.0
        B     10.0     16.7
        """
        t = np.asarray(unmasked(t), dtype=float)
        if not np.all((t >= 0) & (t <= 1)):
            raise ValueError(f"Quantile levels must lie in [0, 1], got {t}.")
        names = [summaries.percentile(level) for level in t.ravel()]
        return self._as(output, self._at(cells.quantile, t), names)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """Compute each cell's mass at or below some values.

        Parameters
        ----------
        x : float or array (m,) or (p, m)
            The values, for all variables or for each.

        Returns
        -------
        ndarray (n, p) or (n, p, m)
            NaN for missing cells and for unordered categories.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h.cdf(10).tolist()
        [[0.75], [0.25]]
        """
        x = np.asarray(unmasked(x), dtype=float)
        if np.isnan(x).any():
            raise ValueError("cdf was asked for the mass below NaN.")
        return self._at(cells.cdf, x)

    def shares(self, variable: Name) -> Table:
        """Give each unit's shares in one variable's categories or ordered levels.

        Parameters
        ----------
        variable : name
            One that is not plain numbers.

        Returns
        -------
        dataframe
            A row for each unit and a column for each category. A missing cell's row is NaN.

        Examples
        --------
        >>> records = pd.DataFrame({"town": list("AAAAB"), "home": ["own"] * 3 + ["rent"] * 2})
        >>> jhist.Histograms.from_samples(records, "town", ["home"]).shares("home")
            own  rent
        A  0.75  0.25
        B  0.00  1.00
        """
        one = self.select(variables=variable)
        if (own := one.kinds[0]) is None:
            raise ValueError(f"Variable {variable!r} is numbers, which have no shares. Use cdf.")
        limits = np.arange(len(own.names)) + (0.5 if own.ordered else 1)
        below = one.replaced(kinds=(None,)).cdf(limits)
        shares = np.diff(below[:, 0], prepend=0)
        return build_row_frame(
            dict(zip(own.names, shares.T, strict=True)), self.units, self.backend
        )

    def describe(self, quantiles: ArrayLike = (0.05, 0.25, 0.5, 0.75, 0.95)) -> Table:
        """Give a frame of each cell's statistics.

        Parameters
        ----------
        quantiles : sequence of float, default (0.05, 0.25, 0.5, 0.75, 0.95)
            The levels, whose columns are named like "p95".

        Returns
        -------
        dataframe
            A row for each `unit` and `variable`, which in pandas are its index, with `count`,
            `mean`, `std`, `min`, the quantiles and `max`. Unordered categories have their
            commonest as `top`.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h.describe([0.5]).loc["A", "age"].round(1).to_dict()
        {'count': 4.0, 'mean': 7.5, 'std': 5.2, 'min': 0.0, 'p50': 6.7, 'max': 20.0}
        """
        levels = np.atleast_1d(quantiles).tolist()
        names = ["min", *map(summaries.percentile, levels), "max"]
        columns = {"count": self.counts, "mean": self.mean(), "std": self.std()}
        columns |= dict(zip(names, np.moveaxis(self.quantile([0, *levels, 1]), 2, 0), strict=True))
        if self.categories:
            columns["top"] = np.full(self.shape, None)
            for j in np.flatnonzero(self.category_counts).tolist():
                one = self[:, j]
                categories = object_array(one.categories[one.variables.tolist()[0]])
                tops = categories[one.weights[:, 0].argmax(axis=1)]
                columns["top"][:, j] = np.where(one.missing[:, 0], None, tops)
        return summaries.by_cell(columns, self.units, self.variables, self.backend)

    def _at(self, function: Callable[..., jax.Array], points: np.ndarray) -> np.ndarray:
        p = self.shape[1]
        if points.shape[:-1] not in [(), (1,), (p,)]:
            raise ValueError(
                f"Expected one value, a list of them, or a row for each of the {p} variables, "
                f"got shape {points.shape}."
            )
        grid = np.broadcast_to(points, (p, np.atleast_1d(points).shape[-1]))
        values = self._of_numbers(self.store.evaluate(function, grid, fetched=True))
        return values if points.ndim else values[..., 0]

    def _of_numbers(self, statistics: Values) -> np.ndarray:
        """With NaN for missing cells and for unordered categories."""
        values = self._where_present(np.asarray(fetch(statistics)), np.nan)
        values = np.require(values, requirements="W")
        values[:, self.category_counts > 0] = np.nan
        return values

    def _as(self, output: str, values: np.ndarray, parts: Sequence[str] = ()) -> np.ndarray | Table:
        if check_choice("output", output, ("numpy", "frame")) == "numpy":
            return values
        return summaries.by_unit(values, self.units, self.variables, parts, self.backend)


@portable()
def _skewness(third_moments: Values, variances: Values) -> Values:
    cubed = variances**1.5
    return namespace(cubed).where(cubed > 0, third_moments / cubed, 0)
