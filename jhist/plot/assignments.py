"""Plots of a trimmed fit: its clusters, and how sure its decisions are."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from jhist._device.chunks import evenly_spaced, take_rows
from jhist._device.transfer import fetch
from jhist._tables.checks import check_choice
from jhist._tables.frames import Names, Table
from jhist.diagnosis.projections import PROJECTIONS, directions
from jhist.diagnosis.strength import DOUBTFUL
from jhist.histograms import Histograms
from jhist.plot import style
from jhist.trimmed.base import TrimmedEstimator
from jhist.trimmed.gaussian import GaussianClusters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS, _LEAST_OF_A_CLUSTER = 12_000, 100
_MOST_BARS = 400  # for each cluster of a silhouette
_MOST_DOUBTFUL = 1500


class _View(NamedTuple):
    """Some of the rows on a plane, and the linear map (p, 1 or 2) that put them there."""

    rows: np.ndarray
    points: np.ndarray
    transform: np.ndarray
    names: list[str]


def _columns(fit: TrimmedEstimator, X: Histograms | Table, rows: np.ndarray) -> np.ndarray:
    x = fit.columns(X[rows]) if isinstance(X, Histograms) else take_rows(fit.columns(X), rows)
    x = np.asarray(fetch(x))
    return fit.completed(x)


def _view(
    fit: TrimmedEstimator, X: Histograms | Table, rows: np.ndarray, projection: str, cluster: int
) -> _View:
    projection = check_choice("projection", projection, PROJECTIONS)
    if len(X) != len(fit.labels_):
        raise ValueError(
            f"X must be the {len(fit.labels_):,} rows that were fitted, got {len(X):,}."
        )
    x = _columns(fit, X, rows)
    if x.shape[1] > 2:
        unit = fit.record_.standard.unit / fit.record_.standard.unit.max()
        transform = directions(x / unit, fit.labels_[rows], projection, cluster) / unit[:, None]
        kind = "principal component" if projection == "principal" else f"{projection} coordinate"
        return _View(rows, x @ transform, transform, [f"{kind.capitalize()} {i}" for i in (1, 2)])
    names: Names = getattr(
        fit, "coordinate_names_", [] if isinstance(X, Histograms) else fit.schema_.names
    )
    if isinstance(fit, GaussianClusters):
        names = np.asarray(names, object)[fit.scaling_.used]
    names = [style.literal(name) if isinstance(name, str) else f"x{name}" for name in names]
    return _View(rows, x, np.eye(x.shape[1]), names or ["Coordinate 1", "Coordinate 2"])


def _sample(labels: np.ndarray) -> np.ndarray:
    """Rows in proportion to each cluster's size, but enough of the small ones to see."""
    groups = style.members_by_label(labels)
    return np.concatenate(
        [
            style.thinned(g, max(_MOST_POINTS * len(g) // len(labels), _LEAST_OF_A_CLUSTER))
            for g in groups
        ]
    )


def _frame(ax: "Axes", view: _View, labels: np.ndarray) -> np.ndarray:
    """Set the axes up, and return positions. Far outliers are pinned to the border."""
    points = view.points
    if points.shape[1] == 1:
        # One column: a strip for each cluster.
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(points))
        points = np.column_stack([points, labels + jitter])
        ax.set_yticks(np.unique(labels), map(style.cluster_name, np.unique(labels)))
    low, high = points[labels >= 0].min(axis=0), points[labels >= 0].max(axis=0)
    margin = np.where(high > low, 3 * (high - low), np.inf)
    pinned = points.clip(low - margin, high + margin)
    ax.set(**dict(zip(("xlabel", "ylabel"), view.names[: view.points.shape[1]], strict=False)))
    if far := np.count_nonzero((pinned != points).any(axis=1)):
        ax.text(
            0.99,
            0.01,
            f"{far} far point(s) drawn at the border",
            transform=ax.transAxes,
            ha="right",
            size="x-small",
        )
    return pinned


def _dots(ax: "Axes", points: np.ndarray, cluster: int, size: float, **look: Any) -> None:
    filled: dict[str, Any] = {"color": style.colour(cluster), "markeredgewidth": 0}
    hollow: dict[str, Any] = {
        "markerfacecolor": "none",
        "markeredgecolor": style.TRIMMED,
        "markeredgewidth": 0.6,
    }
    ax.plot(*points.T, "o", markersize=size, **(hollow if cluster < 0 else filled) | look)


def _size(count: int) -> float:
    return float(np.clip(130 / np.sqrt(count), 1.8, 5))


def clusters(
    fit: TrimmedEstimator,
    X: Histograms | Table,
    *,
    projection: str = "principal",
    cluster: int = 0,
    ax: style.AxesLike = None,
) -> "Axes":
    """The fitted rows by cluster, with 95% ellipses, and the trimmed rows as open circles.

    More than two columns are shown in "principal", "discriminant" or "bhattacharyya"
    coordinates, the last for `cluster` against the rest. Large data is sampled, and a
    row with missing cells is drawn where its best cluster expects it.
    """
    style.require(fit, TrimmedEstimator, "a TClust or a TrimmedKMeans")
    ax, view = style.one_axes(ax), _view(fit, X, _sample(fit.labels_), projection, cluster)
    labels = fit.labels_[view.rows]
    points, sizes = _frame(ax, view, labels), np.bincount(fit.labels_ + 1)
    for label in np.roll(np.unique(labels), -int(labels.min() < 0)):
        name = f"{style.cluster_name(label)} ({sizes[label + 1]:,})"
        _dots(ax, points[labels == label], label, _size(len(points)), label=name, alpha=0.75)
        if label >= 0 and isinstance(fit, GaussianClusters):
            ax.plot(*_outline(fit, label, view.transform), color="black", linewidth=0.9)
    style.legend(ax, markerscale=5 / _size(len(points)))
    return ax


def _outline(fit: GaussianClusters, label: int, transform: np.ndarray) -> np.ndarray:
    centre, covariance = fit.record_.means[label] @ transform, fit.record_.covariances[label]
    growth = 1 if fit.tails_ is None else fit.tails_.consistency()[label]
    values, axes = np.linalg.eigh(transform.T @ (growth * covariance) @ transform)
    radii = np.sqrt(np.maximum(values, 0) * chdtri(len(centre), 0.05))
    if len(centre) == 1:
        return np.array(
            [centre + radii * [-1, 1, 1, -1, -1], label + 0.38 * np.array([-1, -1, 1, 1, -1])]
        )
    angles = np.linspace(0, 2 * np.pi, 120)
    return centre[:, None] + axes * radii @ np.array([np.cos(angles), np.sin(angles)])


def silhouette(
    fit: GaussianClusters, *, threshold: float = DOUBTFUL, ax: style.AxesLike = None
) -> "Axes":
    """Each cluster's log Bayes factors, sorted. Short bars, right of the line, are doubtful."""
    style.require(fit, GaussianClusters, "the Bayes factors of a TClust")
    ax, factors = style.one_axes(ax), fit.assignments().bayes_factors
    finite = factors[np.isfinite(factors)]
    floor = min(np.quantile(finite, 0.05) if len(finite) else -10, 4 * threshold)
    top, gap, ticks = 0.0, 0.02 * len(factors), {}
    for members in style.members_by_label(fit.labels_):
        label, values = fit.labels_[members[0]], np.sort(factors[members])
        shown = evenly_spaced(len(values), _MOST_BARS)
        heights, lengths = (
            top + np.append(shown, len(values)),
            np.maximum(values[np.append(shown, -1)], floor),
        )
        ax.fill_betweenx(heights, lengths, step="post", color=style.colour(label), linewidth=0.3)
        ticks[top + len(values) / 2] = f"{style.cluster_name(label)}\nmean {values.mean():.3g}"
        top += len(values) + gap
    ax.axvline(threshold, color="black", linestyle="--", linewidth=0.9)
    crowded = len(ticks) > 8
    ax.set_yticks(
        list(ticks),
        [text.split("\n")[0] if crowded else text for text in ticks.values()],
        size="small",
    )
    ax.set(xlim=(floor, 0), ylim=(top, -gap), xlabel="log Bayes factor (cut off at the left)")
    return ax


def doubtful(
    fit: GaussianClusters,
    X: Histograms | Table,
    *,
    threshold: float = DOUBTFUL,
    projection: str = "principal",
    cluster: int = 0,
    ax: style.AxesLike = None,
) -> "Axes":
    """The doubtful decisions in colour, over the other rows in grey."""
    style.require(fit, GaussianClusters, "the Bayes factors of a TClust")
    unsure, background = np.flatnonzero(fit.assignments().doubtful(threshold)), _sample(fit.labels_)
    ax, view = style.one_axes(ax), _view(fit, X, background, projection, cluster)
    shown = style.thinned(unsure, _MOST_DOUBTFUL)
    if len(shown):
        x = _columns(fit, X, shown)
        view = view._replace(
            rows=np.append(background, shown),
            points=np.vstack([view.points, x @ view.transform]),
        )
    labels = fit.labels_[view.rows]
    points, marked = _frame(ax, view, labels), np.arange(len(labels)) >= len(background)
    _dots(ax, points[~marked], 0, _size(len(points)), color="#CCCCCC")
    for label in np.unique(labels[marked]):
        _dots(
            ax,
            points[marked & (labels == label)],
            label,
            1.3 * _size(4 * len(shown)),
            label=style.cluster_name(label),
        )
    ax.set_title(f"Doubtful decisions: {len(unsure):,}", size="medium")
    style.legend(ax)
    return ax


def assignment_panel(
    fit: GaussianClusters,
    X: Histograms | Table,
    *,
    threshold: float = DOUBTFUL,
    projection: str = "principal",
    cluster: int = 0,
    ax: style.AxesLike = None,
) -> np.ndarray:
    """`clusters`, `silhouette` and `doubtful` side by side, on three axes."""
    style.require(fit, GaussianClusters, "the Bayes factors of a TClust")
    axes = style.axes_grid(ax, 1, 3, (4.2, 3.8))[0]
    clusters(fit, X, projection=projection, cluster=cluster, ax=axes[0])
    silhouette(fit, threshold=threshold, ax=axes[1])
    doubtful(fit, X, threshold=threshold, projection=projection, cluster=cluster, ax=axes[2])
    return axes
