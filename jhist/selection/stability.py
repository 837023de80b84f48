"""How a fit's clusters hold up under resampling, and along α and the constraint's ratio."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import adjusted_rand_score

from jhist._device.chunks import slices
from jhist._device.primitives import pick, stack
from jhist._state.codec import Storable
from jhist._tables.checks import Seed, check_count, check_number, distinct_values, random_generator
from jhist._tables.frames import Table, build_frame, preview
from jhist.selection.partitions import MOST_ROWS, log_densities
from jhist.trimmed.degeneracy import rows_kept
from jhist.trimmed.gaussian import GaussianClusters
from jhist.trimmed.parameters import Gaussians, Problem
from jhist.trimmed.search.data import Cases, Data, sample_of
from jhist.trimmed.search.rounds import Cells
from jhist.trimmed.search.solver import Search, Settings
from jhist.trimmed.tails import Tails
from jhist.trimmed.weights import spread_rows

DISSOLVED = 0.5
"""A cluster whose best match has a Jaccard index of at most this is no longer there."""

_FIRM, _INFIRM = 0.85, 0.6  # mean Jaccard indexes, as they are usually read
_SHOWN = 20  # clusters
_NUMBERS_AT_ONCE = 2**24  # in the tables that are searched together
_SETTINGS = Settings(max_iter=50, tol=1e-6, most_rounds=4)  # enough to compare partitions


@dataclass(frozen=True)
class Path(Storable):
    """Refits along the values of one option.

    Attributes
    ----------
    option : {"alpha", "max_ratio"}
        The option that varies.
    own : float
        The fit's own value of it.
    values : ndarray
        The values of the refits, rising.
    jaccard : ndarray of shape (values, k)
        Of each of the fit's clusters with its best match in each refit.
    agreement : ndarray of shape (values,)
        The adjusted Rand index of the fit and each refit.
    """

    option: str
    own: float
    values: np.ndarray
    jaccard: np.ndarray
    agreement: np.ndarray


@dataclass(frozen=True)
class Stability(Storable):
    """Jaccard indexes between a fit's clusters and their best matches in refits, from `stability`.

    A cluster with a mean above 0.85 is firm, and one under 0.6 should not be interpreted.

    Attributes
    ----------
    resamples : ndarray of shape (n_samples, k)
        For each resample, and each cluster that has rows.
    jaccard, dissolved : ndarray of shape (k,)
        Their mean, and the share of them that are 0.5 or less.
    alpha, max_ratio : Path
        The refits along each option, with their `values`, `jaccard` and `agreement`.
    """

    resamples: np.ndarray
    alpha: Path
    max_ratio: Path
    backend: str | None = None

    @property
    def jaccard(self) -> np.ndarray:
        """Each cluster's mean Jaccard index over the resamples."""
        return self.resamples.mean(axis=0)

    @property
    def dissolved(self) -> np.ndarray:
        """For each cluster, the share of resamples in which its Jaccard index is 0.5 or less."""
        return (self.resamples <= DISSOLVED).mean(axis=0)

    def _by_cluster(self) -> dict[str, np.ndarray]:
        return {
            "cluster": np.arange(len(self.jaccard)),
            "jaccard": self.jaccard,
            "dissolved": self.dissolved,
            "least_along_alpha": self.alpha.jaccard.min(axis=0),
            "least_along_ratio": self.max_ratio.jaccard.min(axis=0),
        }

    def to_frame(self) -> Table:
        """A row for each cluster.

        Returns
        -------
        frame
            `cluster`, `jaccard` and `dissolved`, and its lowest Jaccard index on each path:
            `least_along_alpha` and `least_along_ratio`.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> jhist.stability(fit, n_samples=10, random_state=0).to_frame()["dissolved"].tolist()
        [0.0, 0.0, 0.0]
        """
        return build_frame(self._by_cluster(), self.backend)

    def __repr__(self) -> str:
        columns = self._by_cluster()
        lines = [f"Stability over {len(self.resamples)} resamples", "  ".join(columns)]
        for row in islice(zip(*columns.values(), strict=True), _SHOWN):
            cells = zip(row, columns, strict=True)
            lines.append("  ".join(f"{round(value, 2):>{len(name)}g}" for value, name in cells))
        verdicts = {
            "Firm": self.jaccard > _FIRM,
            "Not to be interpreted": self.jaccard < _INFIRM,
        }
        lines += [
            f"{words}: {preview(np.flatnonzero(own))}"
            for words, own in verdicts.items()
            if own.any()
        ]
        if len(self.jaccard) > _SHOWN:
            lines.append(f"to_frame() has all {len(self.jaccard)} clusters.")
        for path in self.alpha, self.max_ratio:
            pairs = zip(path.values, path.agreement, strict=True)
            listed = ", ".join(f"{agreement:.2f} at {value:g}" for value, agreement in pairs)
            lines.append(f"Agreement along {path.option}: {listed}")
        return "\n".join(lines)


def stability(
    fit: GaussianClusters,
    n_samples: int = 50,
    *,
    alpha: ArrayLike = (0, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3),
    max_ratio: ArrayLike = (1, 3, 12, 50, 200, 1000),
    random_state: Seed = None,
) -> Stability:
    """Refit on resamples, and along α and the ratio, to see how firm the clusters are.

    The rows that the fit keeps are compared under their most likely clusters. A larger table is
    represented by about 4,096 rows, so its clusters are at least as stable as reported.

    Parameters
    ----------
    fit : TClust or AutoTClust
        A fitted one, whose rows are in one process.
    n_samples : int
        The number of bootstrap resamples.
    alpha, max_ratio : sequence of float
        The values to refit at, with the other options as in the fit.
    random_state : int, Generator or RandomState, optional
        By default it draws from NumPy's global generator.

    Returns
    -------
    Stability
        `jaccard` and `dissolved` by cluster, and the paths `alpha` and `max_ratio`.

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
    >>> firmness = jhist.stability(fit, n_samples=10, random_state=0)
    >>> (firmness.jaccard > 0.85).tolist()
    [True, True, True]
    """
    if not isinstance(fit, GaussianClusters):
        raise TypeError(f"Stability is of a TClust or an AutoTClust, got {type(fit).__name__}.")
    tails, rng = fit.tails(), random_generator(random_state)
    check_count("n_samples", n_samples, most=10_000)
    alphas = np.sort(distinct_values("alpha", alpha))
    ratios = np.sort(
        [check_number("max_ratio", r, 1) for r in distinct_values("max_ratio", max_ratio)]
    )
    (x, precisions), labels = _representatives(tails, rng)
    base, kept = Data([x], tails.fit.standard, np.array([len(x)])), labels >= 0

    own = tails.problem._replace(n_kept=np.array(kept.sum()))
    problems = [own] * n_samples
    problems += [
        own._replace(n_kept=np.array(rows_kept(base, a, int(own.n_clusters)))) for a in alphas
    ]
    problems += [own._replace(limits=own.limits._replace(max_ratio=np.array(r))) for r in ratios]
    # Kept and trimmed rows are drawn apart, or one outlier too many would ruin a resample.
    strata = np.flatnonzero(kept), np.flatnonzero(~kept)
    draws = [np.concatenate([rng.choice(s, len(s)) for s in strata]) for _ in range(n_samples)]
    draws += [np.arange(len(x))] * (len(problems) - n_samples)

    rows, found = np.asarray(base.standard.apply(x[kept])), []
    for some in slices(len(problems), max(_NUMBERS_AT_ONCE // x.size, 1)):
        drawn = np.array(draws[some])
        own_precisions = None if precisions is None else np.asarray(precisions[drawn])
        data = Data([*x[drawn]], base.standard, base.sizes, precisions=own_precisions)
        clusters = _refits(tails, data, problems[some], rng)
        for i in range(len(data.tables)):
            logs = log_densities(
                rows, pick(clusters, i), tails.fit.model.family, pick(precisions, kept)
            )
            found.append(logs.argmax(axis=0))
    k = int(np.count_nonzero(tails.fit.sizes))
    jaccard = np.array([_best_matches(labels[kept], other, k) for other in found])

    def path(option: str, value: float, values: np.ndarray, first: int) -> Path:
        cells = slice(first, first + len(values))
        agreement = np.array([adjusted_rand_score(labels[kept], other) for other in found[cells]])
        return Path(option, value, values, jaccard[cells], agreement)

    return Stability(
        jaccard[:n_samples],
        path("alpha", tails.alpha, alphas, n_samples),
        path("max_ratio", float(own.limits.max_ratio), ratios, n_samples + len(alphas)),
        fit.schema_.backend,
    )


def _representatives(tails: Tails, rng: np.random.Generator) -> tuple[Cases, np.ndarray]:
    """Whole rows of equal weight, and their labels."""
    data = tails.training.data
    if data.shared:
        raise ValueError("Stability needs all rows in one process.")
    small = sample_of(data, MOST_ROWS, rng)
    count = small.n if small.weights is None else min(round(small.evidence), MOST_ROWS)
    x, precisions = small.cases.take(spread_rows(small.n, small.weights, count))
    cases = Cases(tails.fit.completed(np.asarray(x)), precisions)
    return cases, np.asarray(tails.fit.judge(cases, lambda judged: judged.labels))


def _refits(
    tails: Tails, data: Data, problems: list[Problem], rng: np.random.Generator
) -> Gaussians:
    """For each table, a fresh search that the fit itself joins."""
    numbers = np.arange(len(problems))
    cells = Cells(stack(problems), numbers, numbers[:, None])
    search = Search(data, data, tails.fit.model, cells, _SETTINGS, rng)
    return search.solve_from(stack([tails.moments] * len(problems))).best.clusters


def _best_matches(labels: np.ndarray, others: np.ndarray, k: int) -> np.ndarray:
    both = np.zeros((k, others.max() + 1))
    np.add.at(both, (labels, others), 1)
    either = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both
    return (both / either.clip(1)).max(axis=1)
