"""Dissimilarities between histograms."""

from jhist.metrics.base import BinByBin, Metric, Scale
from jhist.metrics.cumulative import CDF, Wasserstein
from jhist.metrics.overlap import DeCarvalho, GowdaDiday, IchinoYaguchi

__all__ = [
    "CDF",
    "BinByBin",
    "DeCarvalho",
    "GowdaDiday",
    "IchinoYaguchi",
    "Metric",
    "Scale",
    "Wasserstein",
]
