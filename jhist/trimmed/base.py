"""What TClust and TrimmedKMeans share: reading data, searching, and adopting a fit."""

import copy
import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jhist._device.devices import current_mesh, use_devices
from jhist._device.primitives import Values, pick
from jhist._device.sharding import gather
from jhist._device.transfer import fetch_owned
from jhist._tables.arrays import given_names
from jhist._tables.checks import check_choice, check_count, check_number
from jhist._tables.frames import Table, build_frame, object_array, preview, row_names
from jhist._tables.text import count_of
from jhist.diagnosis import doubts
from jhist.diagnosis.profiles import Profile, of_barycentres, of_columns
from jhist.diagnosis.summary import SCALED, Summary
from jhist.geometry.groups import Groups, groups_of
from jhist.histograms import Histograms
from jhist.histograms.clusterer import Clusterer
from jhist.histograms.legendre import widths_of
from jhist.histograms.levels import category_counts
from jhist.trimmed import remarks
from jhist.trimmed.degeneracy import check_solution
from jhist.trimmed.families import Model
from jhist.trimmed.fit import Fit, Solution
from jhist.trimmed.gaps import has_gaps
from jhist.trimmed.noise import SamplingNoise, noise_of
from jhist.trimmed.parameters import Moments, Problem
from jhist.trimmed.processes import ProcessRows, own_rows
from jhist.trimmed.search.data import Data
from jhist.trimmed.search.effort import shared_slots
from jhist.trimmed.search.rounds import Cells
from jhist.trimmed.search.solver import Search, Settings
from jhist.trimmed.weights import RowWeights, read_weights

MOST_CLUSTERS = 500
_MOST_STARTS = 10**7


class Task(NamedTuple):
    """What a search needs besides its problems."""

    data: Data
    sample: Data
    model: Model
    settings: Settings
    rng: np.random.Generator


def solve_one(task: Task, problem: Problem, given: Moments | None) -> Solution:
    """The best solution of one problem, or where a given start leads."""
    cells = Cells(pick(problem, None), table=np.zeros(1, int), neighbours=np.zeros((1, 1), int))
    slots = 1 if given is not None else shared_slots(int(problem.n_clusters), task.data.n)
    search = Search(task.data, task.sample, task.model, cells, task.settings, task.rng, slots)
    best, assignment = search.solve(None if given is None else pick(given, None))
    check_solution(pick(best, 0), task.model, problem)
    return Solution(pick(best, 0), assignment or search.finisher.assignment(best))


def devices_for(shared: bool) -> AbstractContextManager[object]:
    """Rows in several processes need the devices of them all."""
    narrow = shared and not current_mesh().is_multi_process
    return use_devices(jax.devices()) if narrow else nullcontext()


class TrimmedEstimator(Clusterer):
    """A fit is the record `record_`, which every view and plot reads."""

    n_init: int | str
    max_iter: int
    tol: float
    record_: Fit
    cluster_centers_: np.ndarray | Histograms
    sampling_noise: bool | str
    noise_: SamplingNoise | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """A fitted `init` stays fitted."""
        new = super().__sklearn_clone__()
        if hasattr(getattr(self, "init", None), "fit"):
            new.init = copy.copy(self.init)  # type: ignore[attr-defined]
        return new

    def fit(
        self,
        X: Histograms | ProcessRows | Table,
        y: object = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Search for the best clusters, and the rows to trim.

        Parameters
        ----------
        X : Histograms, table or ProcessRows
            Cells may be missing: a row is fitted on those that it has, and one with none gets -1.
            Rows that would take over 80% of the memory are refused.
        y : None
            Ignored.
        sample_weight : array of shape (n,), optional
            With weights, alpha is a share of the weight, and whole numbers count as so many copies
            of a row. A pandas series with the rows' names is matched to them.

        Returns
        -------
        estimator
            This estimator, fitted.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> int(fit.sizes_.sum()), int((fit.labels_ < 0).sum())
        (225, 25)
        """
        X, shared = own_rows(X)
        with devices_for(shared):
            self._fit(X, sample_weight, shared)
        return self

    def _fit(self, X: Histograms | Table, sample_weight: ArrayLike | None, shared: bool) -> None:
        raise NotImplementedError

    def _weights_and_gaps(
        self, x: Values, sample_weight: ArrayLike | None, shared: bool
    ) -> tuple[RowWeights | None, bool]:
        gaps = bool(gather(has_gaps(x), shared).any())
        return read_weights(sample_weight, x, gaps, self.schema_.names, shared), gaps

    def _allow_for_noise(
        self,
        table: Histograms | Values,
        x: Values,
        n_terms: int,
        weights: np.ndarray,
        k: int,
        shared: bool,
    ) -> np.ndarray | None:
        """Set `noise_`, under the variables' weights. Returns precisions as `Data` has them."""
        choice = check_choice("sampling_noise", self.sampling_noise, ("auto", "true", "false"))
        if choice == "false" or not isinstance(table, Histograms):
            return None
        self.noise_ = noise_of(table, x, widths_of(table, n_terms), weights, k, shared)
        return None if self.noise_ is None else self.noise_.precisions(table)[None]

    def _precisions(self, table: Histograms | Values) -> np.ndarray | None:
        return (
            self.noise_.precisions(table) if self.noise_ and isinstance(table, Histograms) else None
        )

    @property
    def noise_records_(self) -> float:
        """The size at which a unit's sampling noise equals real variation; 0 if it is ignored."""
        check_is_fitted(self)
        return self.noise_.records if self.noise_ else 0.0

    def _widths(self, n_terms: int) -> np.ndarray:
        """Each variable's number of columns."""
        return np.where(
            self._categories > 0, self._categories, n_terms if self.schema_.histograms else 1
        )

    @property
    def _categories(self) -> np.ndarray:
        return category_counts(self.schema_.kinds or (None,) * self.n_features_in_)

    def _outlier_frame(
        self, X: Histograms | Table, rows: np.ndarray, columns: dict[str, np.ndarray]
    ) -> Table:
        """From columns with equally many entries for each of some rows."""
        names = X.units if isinstance(X, Histograms) else row_names(X)
        units = object_array(rows.tolist() if names is None else [names[row] for row in rows])
        repeated = np.repeat(units, len(columns["share"]) // max(len(rows), 1))
        return build_frame({"unit": repeated} | columns, self.schema_.backend)

    def columns(self, X: Histograms | Table) -> Values:
        """Internal. Rows as the fit sees them: an ordinary table's own columns, or coordinates."""
        raise NotImplementedError

    def completed(self, x: np.ndarray) -> np.ndarray:
        """Internal. A few rows of `columns`, with their gaps as their best clusters expect them."""
        return self.record_.completed(x)

    def settings(self) -> Settings:
        """Internal. The options that limit the search."""
        auto = self.n_init == "auto"
        n_init = 0 if auto else check_count("n_init", self.n_init, most=_MOST_STARTS)
        max_iter = check_count("max_iter", self.max_iter)
        return Settings(n_init, max_iter, check_number("tol", self.tol, 0))

    def _publish(self, labels: Values) -> None:
        """Set the attributes that all trimmed fits have."""
        fit = self.record_
        self.labels_, self.sizes_ = fetch_owned(labels), fit.sizes
        self.n_iter_, self.converged_ = fit.n_iter, fit.converged
        if not fit.converged:
            message = f"The fit had not converged after max_iter={self.max_iter} steps. Raise it."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _summary(
        self,
        options: str,
        spreads: np.ndarray,
        unseen: np.ndarray | bool,
        shares: np.ndarray,
        notes: list[str],
        own: list[str],
    ) -> Summary:
        """With the estimator's `own` doubts.

        For an ordinary table, `spreads` are (k, p), and `unseen` marks the columns that a cluster's
        rows all lack.
        """
        schema, centres, sizes = self.schema_, self.cluster_centers_, self.sizes_[self.sizes_ > 0]
        profiles: list[Profile] = (
            of_barycentres(centres)
            if isinstance(centres, Histograms)
            else of_columns(
                schema.names, np.where(unseen, np.nan, centres)[: len(sizes)], spreads[: len(sizes)]
            )
        )
        if sizes.sum() != np.sum(self.labels_ >= 0):
            notes = [*notes, "Sizes are sums of the sample weights, and α is a share of those."]
        found = [] if self.converged_ else ["The fit has not converged. Raise max_iter."]
        if empty := len(self.sizes_) - len(sizes):
            found.append(f"{count_of(empty, 'cluster')} stayed empty: fewer are enough.")
        found += doubts.tiny_clusters(self.labels_, "A larger alpha would trim them.")
        found += remarks.frail(self.labels_, schema.noun)
        found += doubts.one_variable_decides(shares, schema.names, scaled=SCALED in notes)
        counts = count_of(len(sizes), "cluster"), count_of(len(self.labels_), schema.noun)
        title = f"{type(self).__name__}: {counts[0]} in {counts[1]}, {options}"
        return Summary(
            title, sizes, profiles, shares, notes, found + own, schema.backend, schema.histograms
        )

    def _noise_remarks(self) -> list[str]:
        if not self.noise_:
            return []
        return [
            "Small units were allowed more sampling noise: twice the variance at "
            f"{self.noise_.records:,.0f} records."
        ]

    def _by_name(self, centres: Table) -> Table:
        """A frame of centres as an array, with its columns in the order of the fit's."""
        names, schema = given_names(centres), self.schema_
        if names is None or schema.histograms or schema.names.dtype != object:
            return centres
        if set(names) != set(schema.names):
            raise ValueError(f"init has the columns {preview(names)}, which are not the data's.")
        return np.asarray(centres)[:, [names.index(name) for name in schema.names]]

    def _groups(self, labels: Values) -> Groups:
        """This process's rows in each cluster that has any in some process."""
        return groups_of(labels, int(np.count_nonzero(self.record_.sizes)))
