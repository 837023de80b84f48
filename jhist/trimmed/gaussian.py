"""What a fitted set of Gaussian clusters says about rows."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln
from sklearn.utils.validation import check_is_fitted

from jhist._device.primitives import Values, namespace, pick
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist._tables.checks import check_count, check_number, check_weights
from jhist._tables.frames import Table, backend_of, preview
from jhist.diagnosis.doubts import skewed_columns, touching_clusters
from jhist.diagnosis.explanation import explanation, mahalanobis_parts, side_by_side
from jhist.diagnosis.profiles import of_columns
from jhist.diagnosis.strength import Assignments, StoredStrength, Strength, strength_of
from jhist.diagnosis.summary import SCALED, Summary
from jhist.histograms import Histograms
from jhist.histograms.clusterer import row_labels, weights_by_name
from jhist.histograms.legendre import by_variable, project
from jhist.histograms.transforms import Compression
from jhist.trimmed import remarks
from jhist.trimmed.arithmetic import Densities
from jhist.trimmed.base import TrimmedEstimator
from jhist.trimmed.columns import Scaling
from jhist.trimmed.concentration import rank_clusters
from jhist.trimmed.fit import Judged
from jhist.trimmed.scaling import Standard
from jhist.trimmed.search.data import Cases
from jhist.trimmed.tails import Tails
from jhist.trimmed.training import Training

_MOST_TERMS = 500
_ROUNDING = 1e-13  # of a squared mean in standard units; a smaller variance is only rounding


class GaussianClusters(TrimmedEstimator):
    """The methods that `TClust` and `AutoTClust` share. They read only fitted attributes."""

    n_terms: int
    alpha_: float
    scaled_: bool
    resolution_: np.ndarray
    means_: np.ndarray
    scaling_: Scaling
    compression_: Compression | None = None
    strength_: StoredStrength
    tails_: Tails | None  # None in a fit from release 0.1.0, which kept no rows

    def _compressed(self, table: Histograms | Values) -> Histograms | Values:
        if self.compression_ is None or not isinstance(table, Histograms):
            return table
        return table.replaced(store=self.compression_.apply(table.store))

    def _coordinates(self, table: Histograms | Values) -> Values:
        if not isinstance(table, Histograms):
            return table
        n_terms = check_count("n_terms", self.n_terms, most=_MOST_TERMS)
        return project(table, n_terms, categories=self._categories).coordinates

    def _cases(self, X: Histograms | Table) -> Cases:
        table = self._read(X)
        x = self.scaling_.select(self._coordinates(self._compressed(table)))
        return Cases(x, self._precisions(table))

    def columns(self, X: Histograms | Table) -> Values:
        """Internal. Rows as the fit sees them: a table's columns that vary, or coordinates."""
        return self._cases(X).x

    @property
    def compressed_(self) -> np.ndarray:
        """The variables whose long tails were drawn in."""
        check_is_fitted(self)
        return self.schema_.names[self.compression_.widths < np.inf if self.compression_ else []]

    def _column_moments(self) -> tuple[Values, Values]:
        """Means and variances (k, p) in standard units: the rows' own, if they are known."""
        clusters, family = self.record_.clusters, self.record_.model.family
        if self.tails_:
            return self.tails_.moments.means, family.diagonals(self.tails_.moments.covariances)
        return clusters.means, np.diagonal(family.matrices(clusters), 0, 1, 2)

    @property
    def variable_shares_(self) -> np.ndarray:
        """Each variable's share of the kept rows' variance, after scaling."""
        fit, (means, within) = self.record_, self._column_moments()
        shares = fit.sizes / fit.sizes.sum()
        variances = shares @ (within + (means - shares @ means) ** 2)
        if not self.scaled_:
            variances = variances * (fit.standard.unit / fit.standard.unit.max()) ** 2
        parts = by_variable(self.scaling_.widened(variances, 0), self._widths(self.n_terms))
        return parts / parts.sum()

    def tails(self) -> Tails:
        """Internal. The record of how far out rows lie."""
        check_is_fitted(self)
        if self.tails_ is None:
            raise ValueError(
                "This needs the rows of the fit, which jhist 0.1.0 did not store. Fit them again "
                "with init=this fit."
            )
        return self.tails_

    def scaling_remarks(self) -> list[str]:
        """What the fit did with the columns, and with small units.

        Returns
        -------
        list of str
            A sentence for each of scaling, long tails, coarse columns, constant columns and
            sampling noise, where it applies.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> jhist.TClust(3, random_state=0).fit(x * [1, 1000]).scaling_remarks()
        ['Variables were divided by their spreads, so their units do not matter.']
        """
        check_is_fitted(self)
        names, found = self.schema_.names, []
        if self.scaled_:
            found.append(SCALED)
        if len(self.compressed_):
            found.append(f"Long tails were drawn in for {preview(self.compressed_.tolist())}.")
        if (coarse := self.resolution_ > 0).any():
            found.append(f"Coarse values count as intervals in {preview(names[coarse].tolist())}.")
        if not (used := self.scaling_.used).all():
            found.append(f"Constant columns were ignored: {preview(names[~used].tolist())}.")
        return found + self._noise_remarks()

    def _options(self) -> str:
        """For a summary's title."""
        raise NotImplementedError

    def _choices(self) -> tuple[list[str], list[str]]:
        """A summary's notes and doubts about the options."""
        raise NotImplementedError

    def summary(self) -> Summary:
        """The clusters, what sets them apart, what was trimmed and chosen, and any doubts.

        For an `AutoTClust` it also says why the winner won.

        Returns
        -------
        Summary
            To print, or to show in a notebook.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> fit.summary().clusters["set_apart_by"].tolist()
        ['high x1, high x0', 'low x1, high x0', 'low x0, high x1']
        """
        check_is_fitted(self)
        fit, live, (notes, doubts) = self.record_, self.sizes_ > 0, self._choices()
        means, variances = map(np.asarray, self._column_moments())
        rounded = variances < _ROUNDING * np.minimum(means**2, 1)
        spreads = np.sqrt(np.where(rounded, 0, variances)) * fit.standard.unit
        shapes = np.asarray(fit.model.family.matrices(fit.clusters))
        doubts += touching_clusters(np.asarray(fit.clusters.means)[live], shapes[live])
        doubts += remarks.doubtful_rows(self.assignments().doubtful(), self.schema_.noun)
        trimmed = remarks.trimmed_rows(self.labels_, self.schema_, self.bayes_factors_)
        notes = [trimmed, *self.scaling_remarks(), *notes]
        spreads = self.scaling_.widened(spreads, 0)
        unseen: np.ndarray | bool = False
        if (x := self._table()) is not None:
            gaps, usable = np.isnan(x), self.scaling_.steps == 0
            lacking = [gaps[self.labels_ == label].all(axis=0) for label in range(len(live))]
            unseen = self.scaling_.widened(np.array(lacking), 0) > 0
            notes[1:1] = [remarks.missing_cells(gaps)] if gaps.any() else []
            positive = self.scaling_.widened(~(x < 0).any(axis=0) & usable, 0) > 0
            doubts += skewed_columns(
                of_columns(self.schema_.names, self.means_[live], spreads[live]), positive
            )
        return self._summary(self._options(), spreads, unseen, self.variable_shares_, notes, doubts)

    def _table(self) -> np.ndarray | None:
        """The columns in use of an ordinary table, if the fit has kept them."""
        training = self.tails_ and self.tails_.training
        has_table = isinstance(training, Training) and not self.schema_.histograms
        return training.x.host if training and has_table else None

    def _judge[R](self, cases: Cases, keep: Callable[[Judged], R], level: float | None = None) -> R:
        if level is not None:
            return self.tails().judge(cases, keep, check_number("level", level, 0, 1))
        return (self.tails_ or self.record_).judge(cases, keep)

    def _strength(self, judged: Judged) -> Strength:
        label, best, runner_up, second, _ = judged.ranking
        return strength_of(judged.labels, label, best, runner_up, second, self.record_.weakest_best)

    @property
    def bayes_factors_(self) -> np.ndarray:
        """Each fitted row's log Bayes factor: the nearer 0, the less sure its label."""
        return self.strength_.bayes_factors.host

    @property
    def unconstrained_ratio_(self) -> float:
        """The ratio that the clusters' rows would have with no constraint."""
        tails, family = self.tails(), self.record_.model.family
        live = pick(tails.moments, tails.moments.counts > 0)
        values = np.asarray(family.free_shapes(live, tails.problem)[0])
        with np.errstate(over="ignore"):
            return family.ratio(values) if values.min() > 0 else np.inf

    def predict(self, X: Histograms | Table, level: float | None = None) -> np.ndarray:
        """The best cluster of each row, or -1 if its p-value is under `level`.

        Parameters
        ----------
        X : Histograms or table
            Rows with the variables of the fit. Cells may be missing.
        level : float in [0, 1], optional
            About this share of ordinary new rows is flagged. By default it is the fit's α (at
            least 0.01/n), and a row that was fitted keeps its label. With 0, every row that has a
            cell gets a cluster.

        Returns
        -------
        ndarray of shape (m,)
            Labels, as in `labels_`.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> rows = [[5, 5], [50, 50]]
        >>> fit.predict(rows).tolist(), fit.predict(rows, level=0).tolist()
        ([0, -1], [0, 0])
        """
        return np.asarray(self._judge(self._cases(X), lambda judged: judged.labels, level))

    def p_values(self, X: Histograms | Table) -> np.ndarray:
        """The chance that an ordinary new row lies as far from its best cluster as each row does.

        Parameters
        ----------
        X : Histograms or table
            Rows with the variables of the fit. Cells may be missing.

        Returns
        -------
        ndarray of shape (m,)
            NaN for a row with nothing observed.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> (fit.p_values([[5, 5], [50, 50]]) < 0.001).tolist()
        [False, True]
        """
        return self.tails().p_values(self._cases(X))

    def predict_proba(self, X: Histograms | Table) -> np.ndarray:
        """The posterior probability of each cluster, with no trimming.

        Parameters
        ----------
        X : Histograms or table
            Rows with the variables of the fit. Cells may be missing.

        Returns
        -------
        ndarray of shape (m, k)
            Each row sums to 1.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> fit.predict_proba([[5, 5]]).round(2).tolist()
        [[1.0, 0.0, 0.0]]
        """
        cases = self._cases(X)
        return np.asarray(
            self.record_.map_densities(cases, lambda found, _: _posteriors(found.logs))
        )

    def score_samples(self, X: Histograms | Table) -> np.ndarray:
        """What each row would add to L: log max_j π_j φ_j(x), or log Σ_j for a mixture.

        A row with missing cells gets the score of a whole row that is as improbable, and a small
        unit that of an average one.

        Parameters
        ----------
        X : Histograms or table
            Rows with the variables of the fit. Cells may be missing.

        Returns
        -------
        ndarray of shape (m,)
            The fit trimmed its own rows that score under `threshold_`.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> (fit.score_samples([[5, 5], [50, 50]]) >= fit.threshold_).tolist()
        [True, False]
        """
        cases, fit = self._cases(X), self.record_
        return np.asarray(
            fit.judge(cases, lambda judged: _less(judged.ranking.score, fit.log_volume))
        )

    def score(
        self, X: Histograms | Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The mean log density of all the rows, outliers included, as for `GridSearchCV`.

        The clusters hold 1 - α of the density, and a broad Cauchy distribution the rest. So on
        rows that were held out it compares α, k and constraints.

        Parameters
        ----------
        X : Histograms or table
            Rows with the variables of the fit. Cells may be missing.
        y : None
            Ignored.
        sample_weight : array of shape (m,), optional
            The weight of each row. A pandas series with the rows' names is matched to them.

        Returns
        -------
        float
            Higher is better.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> held_out, _ = jhist.datasets.tclust_example(2, 250, random_state=1)
        >>> round(fit.score(held_out))
        -5
        """
        cases, fit = self._cases(X), self.record_
        weights = check_weights("sample_weight", weights_by_name(X, sample_weight), len(cases.x))
        logs = fit.map_densities(
            cases, lambda found, rows: _log_densities(found, rows, fit.standard, self.alpha_)
        )
        return float(np.average(logs, weights=weights))

    def mahalanobis(self, X: Histograms | Table) -> np.ndarray:
        """The Mahalanobis distance, not squared, from each row to each cluster.

        Parameters
        ----------
        X : Histograms or table
            Rows with the variables of the fit. Cells may be missing.

        Returns
        -------
        ndarray of shape (m, k)
            Over the observed cells, and NaN if there are none. An empty cluster is infinitely far.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> fit.mahalanobis(fit.means_).diagonal().round(6).tolist()
        [0.0, 0.0, 0.0]
        """
        cases, fit = self._cases(X), self.record_
        live = fit.clusters.log_weights > -np.inf
        return np.asarray(fit.map_densities(cases, lambda found, _: _roots(found, live)))

    def assignments(self, X: Histograms | Table = None) -> Assignments:
        """Each row's decision, and how sure it is.

        Parameters
        ----------
        X : Histograms or table, optional
            Rows with the variables of the fit. By default they are the fitted ones.

        Returns
        -------
        Assignments
            `labels`, `second_best` and `bayes_factors`, with `doubtful()`, `summary()` and
            `to_frame()`.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> fit.assignments()
        Assignments: 250 rows, 25 trimmed, 0 doubtful
        """
        check_is_fitted(self)
        if X is None:
            second_best, factors = (stored.host.copy() for stored in self.strength_)
            schema = self.schema_
            return Assignments(
                self.labels_.copy(), second_best, factors, schema.backend, schema.rows
            )
        backend = X.backend if isinstance(X, Histograms) else backend_of(X)
        return Assignments(
            *self._decisions(self._cases(X)), backend or self.schema_.backend, row_labels(X)
        )

    def _decisions(self, cases: Cases) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The labels, second-best clusters and Bayes factors of new rows."""
        found = self._judge(cases, lambda judged: (judged.labels, *self._strength(judged)))
        labels, second_best, factors = map(np.asarray, found)
        return labels, second_best, factors

    def explain_outliers(self, X: Histograms | Table) -> Table:
        """Which variables, and for histograms which aspects, make each trimmed row odd.

        Parameters
        ----------
        X : Histograms or table
            Fitted or new rows. Those that `predict` trims are explained, if they have a cell.

        Returns
        -------
        frame
            A row for each such `unit` and `variable`, largest `share` first. Shares split the
            square of the `mahalanobis` distance to the `nearest_cluster`. `observed` is the row's
            value, and `expected` that of the cluster's centre.

            For histograms those are means, beside `observed_std` and `expected_std`. A share is
            split again into `position`, `size` and `shape`, and `cause` names the largest. For
            unordered categories, the cause is "categories", and the two values are the shares of
            the `category` that differs most.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> why = fit.explain_outliers([[5, 40]]).iloc[0]
        >>> int(why["variable"]), float(why["observed"]), round(why["expected"])
        (1, 40.0, 5)
        """
        cases, schema = self._cases(X), self.schema_
        labels, second_best, factors = self._decisions(cases)
        # A row with nothing observed has nothing to explain.
        rows = np.flatnonzero((labels < 0) & (factors > -np.inf))
        outliers, precisions = fetch(cases.take(rows))
        clusters = self.record_.means, self.record_.covariances
        used = slice(None) if schema.histograms else self.scaling_.used
        widths, nearest = self._widths(self.n_terms)[used], second_best[rows]
        numeric = self._categories == 0 if schema.histograms else None
        parts, aspects = mahalanobis_parts(np.asarray(outliers), nearest, clusters, widths, numeric)
        parts = parts if precisions is None else parts * precisions[:, None]
        values = side_by_side(self._read(X), rows, self.cluster_centers_, nearest)
        values = {name: own[:, used] for name, own in values.items()}
        columns = explanation(
            parts, aspects, nearest, schema.names[used], "mahalanobis", self._categories > 0, values
        )
        return self._outlier_frame(X, rows, columns)


@portable()
def _less(scores: Values, amount: float) -> Values:
    return scores - amount


@portable()
def _posteriors(logs: Values) -> Values:
    odds = namespace(logs).exp(logs - logs.max(axis=0))
    return (odds / odds.sum(axis=0)).T


@portable()
def _roots(found: Densities, live: Values) -> Values:
    xp = namespace(found.logs)
    roots = xp.where(live, xp.sqrt(found.squares).T, np.inf)
    if found.allowances is None:
        return roots
    return xp.where(found.allowances[:, None] > -np.inf, roots, np.nan)


def log_background(x: Values, least_square: float = 0.0) -> Values:
    """A broad Cauchy density at the observed cells of standard rows (n, p).

    It is level where their mean square is under `least_square`.
    """
    xp, observed = namespace(x), (~namespace(x).isnan(x)).sum(axis=1)
    halves = (np.arange(x.shape[1] + 1) + 1) / 2
    peaks = gammaln(halves) - halves * math.log(math.pi)
    radii = xp.maximum(xp.nansum(xp.square(x), axis=1), least_square * observed)
    return xp.asarray(peaks)[observed] - (observed + 1) / 2 * xp.log1p(radii)


@portable()
def _log_densities(found: Densities, cases: Cases, standard: Standard, alpha: float) -> Values:
    xp, clustered = namespace(found.logs), rank_clusters(found.logs, mixture=True).score
    x, precisions = cases
    if precisions is not None:
        clustered = clustered + (~xp.isnan(x)).sum(axis=1) / 2 * xp.log(precisions)
    background = log_background(standard.apply(x))
    mixed = xp.logaddexp(xp.log1p(-alpha) + clustered, xp.log(alpha) + background)
    return mixed - ~xp.isnan(x) @ xp.log(standard.unit)
