"""Clustering of histogram-valued data and robust trimmed clustering, on JAX."""

from jhist import datasets, kernels, metrics, plot
from jhist._runtime.cache import enable_compilation_cache
from jhist._runtime.devices import describe_devices, show_versions, use_devices
from jhist.divisive.monothetic import MonotheticClustering
from jhist.divisive.polythetic import PolytheticClustering
from jhist.geometry.barycenters import barycenter
from jhist.geometry.coordinates import WassersteinCoordinates
from jhist.geometry.embedding import embed
from jhist.histograms import Cell, Histograms
from jhist.metrics.matrix import nearest_neighbors, pairwise, wasserstein_decomposition
from jhist.trimmed.curves import ctl_curves, ic_curves
from jhist.trimmed.data import ProcessRows
from jhist.trimmed.kmeans import TrimmedKMeans
from jhist.trimmed.tclust import TClust

__version__ = "0.1.0"

__all__ = [
    "Cell",
    "Histograms",
    "MonotheticClustering",
    "PolytheticClustering",
    "ProcessRows",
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
    "metrics",
    "nearest_neighbors",
    "pairwise",
    "plot",
    "show_versions",
    "use_devices",
    "wasserstein_decomposition",
]
