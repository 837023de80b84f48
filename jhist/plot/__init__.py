"""Plots. Each takes `ax=` and returns the axes that it drew on."""

from jhist.plot.assignments import assignment_panel, clusters, doubtful, silhouette
from jhist.plot.curves import ctl_curves, ic_curves, kmeans_curves, stability
from jhist.plot.distributions import bundles, histograms, pyramids
from jhist.plot.trees import dendrogram, heatmap, profiles, validity

__all__ = [
    "assignment_panel",
    "bundles",
    "clusters",
    "ctl_curves",
    "dendrogram",
    "doubtful",
    "heatmap",
    "histograms",
    "ic_curves",
    "kmeans_curves",
    "profiles",
    "pyramids",
    "silhouette",
    "stability",
    "validity",
]
