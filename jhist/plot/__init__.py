"""Plots. Each takes `ax=` and returns the axes that it drew on."""

from jhist.plot.assignments import assignment_panel, clusters, doubtful, silhouette
from jhist.plot.clustered import bundles
from jhist.plot.curves import comparison, ctl_curves, ic_curves, kmeans_curves, stability
from jhist.plot.distributions import histograms, pyramids
from jhist.plot.matrix import pairs
from jhist.plot.outliers import distances
from jhist.plot.trees import dendrogram, heatmap, profiles, validity

__all__ = [
    "assignment_panel",
    "bundles",
    "clusters",
    "comparison",
    "ctl_curves",
    "dendrogram",
    "distances",
    "doubtful",
    "heatmap",
    "histograms",
    "ic_curves",
    "kmeans_curves",
    "pairs",
    "profiles",
    "pyramids",
    "silhouette",
    "stability",
    "validity",
]
