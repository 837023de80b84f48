"""What a fitted set of Gaussian clusters says about rows."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln
from sklearn.utils.validation import check_is_fitted

from jhist._device.primitives import Values, namespace, pick
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist._tables.checks import check_count, check_number, check_weights
from jhist._tables.frames import Table, backend_of, preview
from jhist.diagnosis.doubts import touching_clusters
from jhist.diagnosis.explanation import explanation, mahalanobis_parts, side_by_side
from jhist.diagnosis.strength import Assignments, StoredStrength, Strength, strength_of
from jhist.diagnosis.summary import Summary
from jhist.histograms import Histograms
from jhist.histograms.clusterer import row_labels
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

R = TypeVar("R")

_MOST_TERMS = 500


class GaussianClusters(TrimmedEstimator):
    """The methods that `TClust` and `AutoTClust` share. They read only fitted attributes."""

    n_terms: int
    alpha_: float
    scaled_: bool
    resolution_: np.ndarray
    scaling_: Scaling
    compression_: Compression | None = None
    strength_: StoredStrength
    tails_: Tails | None
    """None in a fit from release 0.1.0, which kept no rows."""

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
        """Rows as the fit sees them: an ordinary table's columns that vary, or coordinates."""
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
        variances = (
            variances
            if self.scaled_
            else variances * (fit.standard.unit / fit.standard.unit.max()) ** 2
        )
        parts = by_variable(self.scaling_.widened(variances, 0), self._widths(self.n_terms))
        return parts / parts.sum()

    def tails(self) -> Tails:
        """The record of how far out rows lie."""
        check_is_fitted(self)
        if self.tails_ is None:
            raise ValueError(
                "This needs the rows of the fit, which jhist 0.1.0 did not store. Fit them again "
                "with init=this fit."
            )
        return self.tails_

    def scaling_remarks(self) -> list[str]:
        """What the fit did with the columns, in words."""
        check_is_fitted(self)
        names, found = self.schema_.names, []
        if self.scaled_:
            found.append("Variables were divided by their spreads, so their units do not matter.")
        if len(self.compressed_):
            found.append(f"Long tails were drawn in for {preview(self.compressed_.tolist())}.")
        if (coarse := self.resolution_ > 0).any():
            found.append(f"Values were taken for intervals in {preview(names[coarse].tolist())}.")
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
        """The clusters, what sets them apart, what was trimmed and chosen, and any doubts."""
        check_is_fitted(self)
        fit, live, (notes, doubts) = self.record_, self.sizes_ > 0, self._choices()
        spreads = np.sqrt(abs(np.asarray(self._column_moments()[1]))) * fit.standard.unit
        shapes = np.asarray(fit.model.family.matrices(fit.clusters))
        doubts += touching_clusters(np.asarray(fit.clusters.means)[live], shapes[live])
        doubts += remarks.doubtful_rows(self.assignments().doubtful(), self.schema_.noun)
        trimmed = remarks.trimmed_rows(self.labels_, self.schema_, self.bayes_factors_)
        notes = [trimmed, *self.scaling_remarks(), *notes]
        spreads = self.scaling_.widened(spreads, 0)
        return self._summary(self._options(), spreads, self.variable_shares_, notes, doubts)

    def _judge(self, cases: Cases, keep: Callable[[Judged], R], level: float | None = None) -> R:
        if level is not None:
            return self.tails().judge(cases, keep, check_number("level", level, 0, 1))
        return (self.tails_ or self.record_).judge(cases, keep)

    def _strength(self, judged: Judged) -> Strength:
        label, best, runner_up, second, _ = judged.ranking
        return strength_of(judged.labels, label, best, runner_up, second, self.record_.weakest_best)

    @property
    def bayes_factors_(self) -> np.ndarray:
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

        That flags about this share of ordinary new rows. By default it is the fit's α, and a row
        that was fitted keeps its label. With `level=0`, every row that has a cell gets a cluster.
        """
        return np.asarray(self._judge(self._cases(X), lambda judged: judged.labels, level))

    def p_values(self, X: Histograms | Table) -> np.ndarray:
        """The chance that an ordinary new row lies as far from its best cluster as each row does.

        It is NaN for a row with nothing observed.
        """
        return self.tails().p_values(self._cases(X))

    def predict_proba(self, X: Histograms | Table) -> np.ndarray:
        """The posterior probability of each cluster, (n, k), with no trimming."""
        cases = self._cases(X)
        return np.asarray(
            self.record_.map_densities(cases, lambda found, _: _posteriors(found.logs))
        )

    def score_samples(self, X: Histograms | Table) -> np.ndarray:
        """What each row would add to L: log max_j π_j φ_j(x), or log Σ_j for a mixture.

        A row with missing cells gets the score of a whole row that is as improbable, and a small
        unit that of an average one.
        """
        cases, fit = self._cases(X), self.record_
        return np.asarray(
            fit.judge(cases, lambda judged: _less(judged.ranking.score, fit.log_volume))
        )

    def score(
        self, X: Histograms | Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The mean log density of all the rows, for comparing options on rows held out.

        The clusters hold 1 - α of the density, and a broad Cauchy distribution the rest.
        """
        cases, fit = self._cases(X), self.record_
        weights = check_weights("sample_weight", sample_weight, len(cases.x))
        logs = fit.map_densities(
            cases, lambda found, rows: _log_densities(found, rows, fit.standard, self.alpha_)
        )
        return float(np.average(logs, weights=weights))

    def mahalanobis(self, X: Histograms | Table) -> np.ndarray:
        """The Mahalanobis distance, not squared, from each row to each cluster, (n, k).

        It is over the observed cells, and NaN if there are none.
        """
        cases, fit = self._cases(X), self.record_
        live = fit.clusters.log_weights > -np.inf
        return np.asarray(fit.map_densities(cases, lambda found, _: _roots(found, live)))

    def assignments(self, X: Histograms | Table = None) -> Assignments:
        """Labels, second-best clusters and Bayes factors, of the fitted rows or of new ones."""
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
        """Why rows of X are trimmed: a row for each of their variables, largest `share` first.

        Shares split the squared Mahalanobis distance to the unit's best cluster. For histograms
        each is split again into `position`, `size` and `shape`, and `cause` names the largest.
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
