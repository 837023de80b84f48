"""The main kernels: pure JAX functions for your own `jit`, `vmap` and `grad`.

They take and return arrays, follow the input's dtype, check nothing, and report failure as data.
"""

from jhist.divisive.cuts import euclidean_cut_gains
from jhist.divisive.splinter import splinter
from jhist.histograms.cells import Cell, cdf, mean, quantile, variance
from jhist.histograms.legendre import legendre_coordinates
from jhist.metrics.base import Scale, scale_of
from jhist.metrics.names import dissimilarities
from jhist.trimmed.concentration import concentrate
from jhist.trimmed.families import Model
from jhist.trimmed.multistart import TClustResult, tclust
from jhist.trimmed.parameters import Moments
from jhist.trimmed.truncation import truncate_eigenvalues

__all__ = [
    "Cell",
    "Model",
    "Moments",
    "Scale",
    "TClustResult",
    "cdf",
    "concentrate",
    "dissimilarities",
    "euclidean_cut_gains",
    "legendre_coordinates",
    "mean",
    "quantile",
    "scale_of",
    "splinter",
    "tclust",
    "truncate_eigenvalues",
    "variance",
]
