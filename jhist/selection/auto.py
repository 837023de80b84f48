"""The AutoTClust estimator."""

import copy
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from jhist._device.primitives import pick
from jhist._device.threads import one_blas_thread
from jhist._tables.checks import (
    Seed,
    check_choice,
    check_count,
    check_number,
    distinct_values,
    is_auto,
)
from jhist._tables.frames import Table, build_frame
from jhist.histograms import Histograms
from jhist.selection.criterion import USUAL_CONSTRAINTS, Candidate, Judge, Shape, shapes_for
from jhist.selection.reasons import Verdict, verdict_on
from jhist.selection.sweep import Sweep, starts_from
from jhist.trimmed.base import MOST_CLUSTERS, Task, solve_one
from jhist.trimmed.degeneracy import check_enough_points, unbounded
from jhist.trimmed.families import CONSTRAINTS
from jhist.trimmed.gaussian import GaussianClusters
from jhist.trimmed.parameters import USUAL_RANK
from jhist.trimmed.search.data import Data
from jhist.trimmed.tclust import TClust
from jhist.trimmed.training import Training

_MOST_COUNTS = 100
_OVERLAPPING = 0.004  # about that of two round clusters five deviations apart
_SAMPLE_ERRORS = 4  # standard errors, by which a table's share of outliers may exceed its sample's
_GENEROSITY, _MOST_ALPHA = 1.5, 0.4  # noise that lies near a cluster is not counted at first
_LEAST_ROWS = 3  # for each cluster, to tell it from an outlier
_SHARED_OPTIONS = (
    "scale",
    "n_terms",
    "compress_tails",
    "sampling_noise",
    "max_iter",
    "tol",
    "random_state",
)


class AutoTClust(GaussianClusters):
    """`TClust` that chooses its own number of clusters, trimming and covariances.

    Fits an ordinary table or `Histograms`, of up to 500 columns or coordinates, in one process. It
    has every fitted attribute and method of the `TClust` that it chooses. `summary` says why that
    one won.

    Parameters
    ----------
    n_clusters : int or sequence of int
        The numbers of clusters to compare, up to 100 of them. One number fixes it.
    alpha : "auto" or float in [0, 1)
        The share of rows to trim. "auto" trims the share that are outliers.
    max_ratio : "auto", float or sequence of float
        The ratios to compare, up to 1e12. "auto" tries a few that suit each family.
    constraint : str or sequence of str
        Which of `TClust`'s families to compare. "auto" is all but "determinant".
    assignment : {"auto", "hard", "mixture"}
        Of the final fit. "auto" is a mixture if clusters overlap, since hard ones are then biased.
    scale : "auto", bool or "mad"
        How columns are made comparable, as in `TClust`.
    n_terms : int
        Wasserstein coordinates for each variable of a table of histograms.
    compress_tails : bool
        For histograms, first draw in very long tails. Unlike in `TClust`, that is the default.
    sampling_noise : "auto" or False
        Allow small units more noise, as in `TClust`.
    max_iter : int
        The most concentration steps on all rows.
    tol : float
        Stop when a step gains no more log-likelihood than this for each row kept.
    random_state : int, Generator or RandomState, optional
        By default it draws from NumPy's global generator.

    Attributes
    ----------
    n_clusters_ : int
        The number of clusters chosen.
    alpha_, max_ratio_ : float
        The share trimmed, and the ratio chosen.
    constraint_, assignment_ : str
        The family of covariances and the kind of likelihood chosen.
    rank_ : int or None
        The rank, if the family is "low_rank".
    best_estimator_ : TClust
        The chosen fit.
    candidates_ : frame
        The best partition for each `n_clusters`, `constraint`, `max_ratio` and `rank`, best first.
        It has its `alpha`, `log_likelihood`, `n_parameters` and `criterion` (higher is better), and
        how far that is `behind` the winner's. The winner is then refitted and reweighted, so
        `alpha_` can differ from its `alpha`.
    close_ : bool
        Whether another number of clusters is nearly as good.

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> auto = jhist.AutoTClust(random_state=0).fit(x)
    >>> auto.n_clusters_, 0.03 < auto.alpha_ < 0.1
    (3, True)
    """

    n_init = "auto"

    def __init__(
        self,
        n_clusters: int | Sequence[int] = (1, 2, 3, 4, 5, 6, 7, 8, 9),
        alpha: float | str = "auto",
        max_ratio: float | Sequence[float] | str = "auto",
        *,
        constraint: str | Sequence[str] = "auto",
        assignment: str = "auto",
        scale: bool | str = "auto",
        n_terms: int = 4,
        compress_tails: bool = True,
        sampling_noise: bool | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-6,
        random_state: Seed = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.alpha = alpha
        self.max_ratio = max_ratio
        self.constraint = constraint
        self.assignment = assignment
        self.scale = scale
        self.n_terms = n_terms
        self.compress_tails = compress_tails
        self.sampling_noise = sampling_noise
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _fit(self, X: Histograms | Table, sample_weight: ArrayLike | None, shared: bool) -> None:
        if shared:
            raise ValueError("AutoTClust needs all rows in each process.")
        self._forget()
        counts, estimated = self._counts(), is_auto("alpha", self.alpha)
        alpha = None if estimated else check_number("alpha", self.alpha, 0, 1)
        assignment = check_choice("assignment", self.assignment, ("auto", "hard", "mixture"))
        # A cheap family, whose sample is small, reads the table.
        template = TClust(counts[0], alpha or 0, constraint="diagonal")
        template.set_params(**{name: getattr(self, name) for name in _SHARED_OPTIONS})
        task = template.prepare(X, sample_weight)
        if template.coarse_steps(task.sample).any() and not template.scaling_.steps.any():
            # Columns that are alike would be left as they are, and their values taken for groups.
            task = template.set_params(scale=True).prepare(X, sample_weight)
        judge, training = Judge(template, task.data, task.rng), Training.of(task.data, X)
        candidates = self._compare(template, task, judge, counts, alpha)
        while True:
            winner = candidates[0]
            template.alpha = _generous(winner, judge, task.data) if alpha is None else alpha
            template.assignment = _suited(winner) if assignment == "auto" else assignment
            best = _fitted(template, task, training, winner)
            best = best.reweighted() if estimated else best
            # A candidate whose clusters do not survive on all the rows gives way to a smaller one.
            smaller = [one for one in candidates if one.n_clusters < winner.n_clusters]
            if best.sizes_.all() or not smaller:
                break
            candidates = smaller
        self._adopt(best, candidates, judge.n)

    def _adopt(self, best: TClust, candidates: list[Candidate], n_judged: float) -> None:
        self.best_estimator_, winner = best, candidates[0]
        for name, value in vars(best).items():
            if name.endswith("_"):
                setattr(self, name, value)
        self.n_clusters_, self.assignment_ = winner.n_clusters, best.assignment
        self.constraint_, self.max_ratio_, rank = winner.shape
        self.rank_ = rank or None
        self.verdict_: Verdict = verdict_on(candidates, n_judged, self._counts()[-1])
        self.close_ = self.verdict_.close
        self.candidates_ = build_frame(_as_columns(candidates), self.schema_.backend)

    def _compare(
        self, template: TClust, task: Task, judge: Judge, counts: list[int], alpha: float | None
    ) -> list[Candidate]:
        problem, shapes = template.problem(task.data), self._shapes(judge.n, task.data.p)
        check_enough_points(task.data, task.sample, pick(problem, None))
        possible = [k for k in counts if _LEAST_ROWS * k <= len(judge.rows)] or counts[:1]
        with one_blas_thread:
            candidates = Sweep(judge, possible, shapes, alpha, task.rng).run()
        if not candidates:
            raise unbounded(int(problem.n_kept), counts[0])
        return candidates

    def _counts(self) -> list[int]:
        listed = distinct_values("n_clusters", self.n_clusters)
        if len(listed) > _MOST_COUNTS:
            raise ValueError(f"n_clusters lists at most {_MOST_COUNTS} numbers, got {len(listed)}.")
        return sorted(check_count("n_clusters", k, most=MOST_CLUSTERS) for k in listed)

    def _shapes(self, n: float, p: int) -> list[Shape]:
        ratios, listed = None, np.atleast_1d(self.constraint).tolist()
        if not is_auto("max_ratio", self.max_ratio):
            given = distinct_values("max_ratio", self.max_ratio)
            ratios = sorted(check_number("max_ratio", ratio, 1, 1e12) for ratio in given)
        asked = {check_choice("constraint", name, ["auto", *CONSTRAINTS]) for name in listed}
        asked |= set(USUAL_CONSTRAINTS) if "auto" in asked else set()
        return shapes_for(asked, n, p, ratios)

    def reweighted(self) -> TClust:
        """As `TClust.reweighted`. With `alpha="auto"` the fit is reweighted already.

        Returns
        -------
        TClust
            A new fit that trims only the outliers, with their share as its `contamination_`.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> auto = jhist.AutoTClust(alpha=0.25, random_state=0).fit(x)
        >>> auto.reweighted().contamination_ < 0.25
        True
        """
        check_is_fitted(self)
        return self.best_estimator_.reweighted()

    def _options(self) -> str:
        return f"α = {self.alpha_:.3g}, {self.verdict_.shape}"

    def _choices(self) -> tuple[list[str], list[str]]:
        return [*self.verdict_.reasons], [*self.verdict_.doubts]


def _suited(winner: Candidate) -> str:
    return "mixture" if winner.partition.overlap > _OVERLAPPING else "hard"


def _generous(winner: Candidate, judge: Judge, data: Data) -> float:
    """An α that covers the whole table's outliers, of which a sample may hold too few."""
    share, sampled = winner.partition.heft, judge.table.n < data.n
    error = np.sqrt((share + 1 / judge.n) / judge.n) if sampled else 0
    most = min(_MOST_ALPHA, data.most_alpha(winner.n_clusters))
    return float(min(_GENEROSITY * share + _SAMPLE_ERRORS * error, most))


def _fitted(template: TClust, task: Task, training: Training, winner: Candidate) -> TClust:
    """Where the winner leads on all the rows."""
    shape, fit = winner.shape, copy.copy(template)
    fit.set_params(n_clusters=winner.n_clusters, constraint=shape.constraint)
    fit.set_params(max_ratio=shape.max_ratio, rank=shape.rank or USUAL_RANK)
    fit.settle_shape_ratio(task.sample)
    start = pick(starts_from([winner], winner.n_clusters), 0)
    task = task._replace(model=fit.model())
    return fit.finish(training, solve_one(task, fit.problem(task.data), start))


def _as_columns(candidates: list[Candidate]) -> dict[str, np.ndarray]:
    rows = [
        {
            "n_clusters": one.n_clusters,
            "alpha": one.partition.alpha,
            **one.shape._asdict(),
            "log_likelihood": one.log_likelihood,
            "n_parameters": one.n_parameters,
            "criterion": one.worth,
            "behind": candidates[0].worth - one.worth,
        }
        for one in candidates
    ]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
