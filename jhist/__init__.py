"""Clustering of histogram-valued data and robust trimmed clustering, on JAX."""

from importlib import import_module
from typing import TYPE_CHECKING

from jhist import datasets, kernels, metrics
from jhist._device.cache import enable_compilation_cache
from jhist._device.devices import describe_devices, show_versions, use_devices
from jhist._version import __version__ as __version__
from jhist.diagnosis.summary import Summary
from jhist.geometry.barycenters import barycenter
from jhist.geometry.embedding import embed
from jhist.geometry.neighbors import nearest_neighbors
from jhist.histograms import Cell, Histograms
from jhist.metrics.matrix import pairwise, wasserstein_decomposition
from jhist.metrics.paired import paired
from jhist.storage.files import load, save
from jhist.trimmed.processes import ProcessRows

if TYPE_CHECKING:
    from jhist import plot
    from jhist.divisive.monothetic import MonotheticClustering
    from jhist.divisive.polythetic import PolytheticClustering
    from jhist.geometry.coordinates import WassersteinCoordinates
    from jhist.selection.auto import AutoTClust
    from jhist.selection.curves import ctl_curves, ic_curves
    from jhist.selection.kmeans_curves import kmeans_curves
    from jhist.selection.stability import stability
    from jhist.trimmed.kmeans import TrimmedKMeans
    from jhist.trimmed.tclust import TClust

# These need scikit-learn, which takes longer to import than JAX, and so load when they are named.
_LATER = {
    "AutoTClust": "selection.auto",
    "MonotheticClustering": "divisive.monothetic",
    "PolytheticClustering": "divisive.polythetic",
    "TClust": "trimmed.tclust",
    "TrimmedKMeans": "trimmed.kmeans",
    "WassersteinCoordinates": "geometry.coordinates",
    "ctl_curves": "selection.curves",
    "ic_curves": "selection.curves",
    "kmeans_curves": "selection.kmeans_curves",
    "stability": "selection.stability",
}

__all__ = [
    "AutoTClust",
    "Cell",
    "Histograms",
    "MonotheticClustering",
    "PolytheticClustering",
    "ProcessRows",
    "Summary",
    "TClust",
    "TrimmedKMeans",
    "WassersteinCoordinates",
    "barycenter",
    "ctl_curves",
    "datasets",
    "describe_devices",
    "embed",
    "enable_compilation_cache",
    "ic_curves",
    "kernels",
    "kmeans_curves",
    "load",
    "metrics",
    "nearest_neighbors",
    "paired",
    "pairwise",
    "plot",
    "save",
    "show_versions",
    "stability",
    "use_devices",
    "wasserstein_decomposition",
]


def __getattr__(name: str) -> object:
    if name == "plot":
        return import_module("jhist.plot")
    if name not in _LATER:
        raise AttributeError(f"module 'jhist' has no attribute {name!r}")
    return getattr(import_module(f"jhist.{_LATER[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})
