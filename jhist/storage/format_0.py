"""From the objects of stored format 0, which release 0.1.0 pickled, to today's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jhist._device.transfer import Stored
from jhist.diagnosis.strength import Assignments, StoredStrength
from jhist.divisive.base import Split
from jhist.divisive.monothetic import MonotheticClustering
from jhist.divisive.polythetic import PolytheticClustering
from jhist.divisive.subjects import Subject
from jhist.divisive.tree import Question, Tree
from jhist.divisive.units import Units
from jhist.geometry.coordinates import WassersteinCoordinates
from jhist.geometry.embedding import _embedding
from jhist.histograms import Cell, Histograms
from jhist.histograms.clusterer import Schema
from jhist.metrics import CDF, DeCarvalho, GowdaDiday, IchinoYaguchi, Scale, Wasserstein
from jhist.metrics.base import FromFunction, Layout
from jhist.metrics.comparison import Comparison
from jhist.metrics.matrix import Decomposition
from jhist.metrics.measure import Measure
from jhist.metrics.reductions import Neighbors
from jhist.selection.advice import Suggestion
from jhist.selection.bootstrap import Bootstrap
from jhist.selection.curves import CTLCurves, ICCurves
from jhist.selection.grids import GridRecord
from jhist.trimmed.columns import Scaling
from jhist.trimmed.families import Model
from jhist.trimmed.fit import Fit
from jhist.trimmed.kmeans import TrimmedKMeans
from jhist.trimmed.parameters import (
    SHAPE_RATIO,
    USUAL_RANK,
    Gaussians,
    Limits,
    Moments,
    Problem,
    Start,
)
from jhist.trimmed.scaling import Standard
from jhist.trimmed.space import Basis, Space
from jhist.trimmed.tclust import TClust
from jhist.trimmed.training import Training

State = dict[str, Any]

# The limit for new histograms was measured in coordinates, which can fall a little short.
_COORDINATE_SLACK = 1.001


def _migrating(new: type, migrate: Callable[[State], State]) -> type:
    """A stand-in that becomes a `new` on being given its state. Its parts have done so already."""

    class StandIn:
        def __setstate__(self, state: State) -> None:
            vars(self).update(migrate(state))
            self.__class__ = new

    return StandIn


def _public(state: State) -> State:
    return {name: value for name, value in state.items() if not name.startswith("_")}


def _estimator(state: State) -> State:
    """Options and fitted attributes keep their names. An estimator may not have read a table."""
    if "_variables" not in state:
        return _public(state)
    histograms = state["_variables"] is not None
    columns = state.get("feature_names_in_", np.arange(state["n_features_in_"]))
    names = state["_variables"] if histograms else columns
    return _public(state) | {"schema_": Schema(histograms, names, state["_backend"])}


def _unblurred(clusters: Gaussians) -> Gaussians:
    return clusters._replace(blur_costs=np.zeros_like(clusters.log_weights))


def _fit(state: State, total_score: float) -> Fit:
    model: Model = state["_model"]
    return Fit(
        model._replace(constraint="k_means") if model.constraint == "spherical" else model,
        state["_standard"],
        _unblurred(state["_clusters"]),
        state["sizes_"],
        total_score,
        weakest_kept=float(state["_weakest_kept"]),
        weakest_best=float(state["_weakest_kept"]),
        n_iter=state["n_iter_"],
        converged=state["converged_"],
    )


def _tclust(state: State) -> State:
    new = _estimator(state) | {"max_shape_ratio": "auto", "rank": USUAL_RANK}
    new |= {"compress_tails": False, "sampling_noise": False}
    # The options that mean today what these meant then.
    scale = str(state["scale"]).casefold()
    if scale == "true" or (scale == "auto" and "_variables" in state):
        new["scale"] = "mad" if scale == "true" or state["_variables"] is not None else False
    if "labels_" in state:
        unit, scaled = state["_standard"].unit, new["scale"] is not False
        new |= {"alpha_": state["alpha"], "max_shape_ratio_": SHAPE_RATIO, "tails_": None}
        new |= {"scaling_": Scaling.given(len(unit), unit if scaled else None), "scaled_": scaled}
        new |= {"scale_": unit if scaled else np.ones_like(unit), "resolution_": 0 * unit}
        total_score = state["log_likelihood_"] + state["sizes_"].sum() * state["_log_volume"]
        new["record_"] = _fit(state, total_score)
        # Trimmed rows were compared with the strongest of them, and now with the weakest kept.
        shift = (state["labels_"] < 0) * (state["_strongest_trimmed"] - state["_weakest_kept"])
        factors = np.minimum(new.pop("bayes_factors_") + shift, 0)
        new["strength_"] = StoredStrength(
            *map(Stored, (state["_assignments"].second_best, factors))
        )
    return new


def _kmeans(state: State) -> State:
    new = _estimator(state)
    new |= {"variable_weights": None, "sampling_noise": False}
    new["scale"] = "mad" if state["scale"] else False
    if "labels_" in state:
        if new["schema_"].histograms:
            state = state | {"_weakest_kept": state["_weakest_kept"] * _COORDINATE_SLACK}
        basis = None if state["_basis"] is None else Basis(*state["_basis"])
        new["record_"] = _fit(state, -state["inertia_"] / (2 * state["_standard"].unit[0] ** 2))
        new["variable_shares_"] = np.full(state["n_features_in_"], np.nan)  # it kept no rows
        new["scatter_"] = None
        new["space_"] = Space(state.get("_n_terms", 1), state["variable_weights_"], basis)
    return new


def _divisive(state: State) -> State:
    renamed = {"_tree": "tree_", "_units": "units_", "_unit_names": "unit_names_"}
    new = _estimator(state) | {new: state[old] for old, new in renamed.items() if old in state}
    return new | {"scale": "inertia" if state["scale"] else False}


def _monothetic(state: State) -> State:
    new = _divisive(state)
    new["quantiles"] = ()
    if "schema_" in new:
        statistics = ("mean", "std") if new["schema_"].histograms else ("value",)
        variables = range(new["n_features_in_"])
        new["subjects_"] = [Subject(j, statistic) for statistic in statistics for j in variables]
    return new


def _tree(state: State) -> State:
    within = max(state["inertia"] - state["gains"].sum(), 0.0)
    return state | {"leaves": Stored(state["leaves"]), "within": within}


def _units(state: State) -> State:
    data, weights = state["data"], state["weights"]
    return state | {
        "data": data if isinstance(data, Histograms) else Stored(data),
        "weights": Stored(weights),
        "n_weighted": int(np.count_nonzero(weights)),
    }


class _Data:
    """The rows that a grid kept."""

    tables: list[np.ndarray]
    standard: Standard


class _Problem(NamedTuple):
    n_kept: np.ndarray
    n_clusters: np.ndarray
    max_ratio: np.ndarray


def _grid(state: State) -> State:
    data: _Data = state["_data"]
    (n, p), shape, template = data.tables[0].shape, state["_shape"], state["_template"]
    template.scaling_ = Scaling.given(p, None if template.scale is False else data.standard.unit)
    template.max_shape_ratio_ = SHAPE_RATIO
    n_kept, n_clusters, max_ratio = (numbers.reshape(shape) for numbers in state["_problems"])
    limits = Limits(*np.broadcast_arrays(*Limits(max_ratio)))
    record = GridRecord(
        template,
        Training(Stored(data.tables[0]), state["_histograms"], data.standard, np.array([n])),
        Problem(n_kept, n_clusters, limits, blur=np.zeros((*shape, p))),
        state["_best"]._replace(clusters=_unblurred(state["_best"].clusters)),
    )
    return _public(state) | {
        "option": state["_option"],
        "values": state["_values"],
        "record": record,
    }


CLASSES: dict[str, object] = {
    "jhist.divisive.base.Split": Split,
    "jhist.divisive.monothetic.MonotheticClustering": _migrating(MonotheticClustering, _monothetic),
    "jhist.divisive.polythetic.PolytheticClustering": _migrating(PolytheticClustering, _divisive),
    "jhist.divisive.tree.Question": Question,
    "jhist.divisive.tree.Tree": _migrating(Tree, _tree),
    "jhist.divisive.units.Units": _migrating(Units, _units),
    "jhist.geometry.coordinates.WassersteinCoordinates": WassersteinCoordinates,
    "jhist.geometry.embedding._embedding": _embedding,
    "jhist.histograms.cells.Cell": Cell,
    "jhist.histograms.container.Histograms": Histograms,
    "jhist.metrics.base.FromFunction": FromFunction,
    "jhist.metrics.base.Layout": Layout,
    "jhist.metrics.base.Measure": Measure,
    "jhist.metrics.base.Scale": Scale,
    "jhist.metrics.comparison.Comparison": Comparison,
    "jhist.metrics.cumulative.CDF": CDF,
    "jhist.metrics.cumulative.Wasserstein": Wasserstein,
    "jhist.metrics.matrix.Decomposition": Decomposition,
    "jhist.metrics.matrix.Neighbors": Neighbors,
    "jhist.metrics.overlap.DeCarvalho": DeCarvalho,
    "jhist.metrics.overlap.GowdaDiday": GowdaDiday,
    "jhist.metrics.overlap.IchinoYaguchi": IchinoYaguchi,
    "jhist.trimmed.advice.Suggestion": Suggestion,
    "jhist.trimmed.bootstrap.Bootstrap": Bootstrap,
    "jhist.trimmed.concentration.Start": Start,
    "jhist.trimmed.constraints.Gaussians": Gaussians,
    "jhist.trimmed.constraints.Model": Model,
    "jhist.trimmed.constraints.Moments": Moments,
    "jhist.trimmed.constraints.Problem": _Problem,
    "jhist.trimmed.curves.CTLCurves": _migrating(CTLCurves, _grid),
    "jhist.trimmed.curves.ICCurves": _migrating(ICCurves, _grid),
    "jhist.trimmed.data.Data": _Data,
    "jhist.trimmed.data.Standard": Standard,
    "jhist.trimmed.kmeans.TrimmedKMeans": _migrating(TrimmedKMeans, _kmeans),
    "jhist.trimmed.strength.Assignments": Assignments,
    "jhist.trimmed.tclust.TClust": _migrating(TClust, _tclust),
}
"""By the name that a pickle gives. Those that stand as they are have kept their fields."""
