"""Clustering of histogram-valued data and robust trimmed clustering, on JAX."""

# These need scikit-learn, which takes longer to import than JAX, and so load when they are named.
__lazy_modules__ = [
    "jhist",
    "jhist.divisive.monothetic",
    "jhist.divisive.polythetic",
    "jhist.geometry.coordinates",
    "jhist.selection.auto",
    "jhist.selection.curves",
    "jhist.selection.kmeans_curves",
    "jhist.selection.stability",
    "jhist.trimmed.kmeans",
    "jhist.trimmed.tclust",
]

from jhist import datasets, kernels, metrics, plot
from jhist._device.cache import enable_compilation_cache
from jhist._device.devices import describe_devices, show_versions, use_devices
from jhist._version import __version__ as __version__
from jhist.diagnosis.summary import Summary
from jhist.divisive.monothetic import MonotheticClustering
from jhist.divisive.polythetic import PolytheticClustering
from jhist.geometry.barycenters import barycenter
from jhist.geometry.coordinates import WassersteinCoordinates
from jhist.geometry.embedding import embed
from jhist.geometry.neighbors import nearest_neighbors
from jhist.histograms import Cell, Histograms
from jhist.metrics.matrix import pairwise, wasserstein_decomposition
from jhist.metrics.paired import paired
from jhist.selection.auto import AutoTClust
from jhist.selection.curves import ctl_curves, ic_curves
from jhist.selection.kmeans_curves import kmeans_curves
from jhist.selection.stability import stability
from jhist.storage.files import load, save
from jhist.trimmed.kmeans import TrimmedKMeans
from jhist.trimmed.processes import ProcessRows
from jhist.trimmed.tclust import TClust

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
