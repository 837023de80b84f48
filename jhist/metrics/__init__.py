"""Dissimilarities between histograms."""

from jhist.metrics.base import BinByBin, Metric, Scale
from jhist.metrics.cumulative import CDF, KolmogorovSmirnov, Wasserstein
from jhist.metrics.densities import Hellinger, JensenShannon, TotalVariation
from jhist.metrics.overlap import DeCarvalho, GowdaDiday, IchinoYaguchi

__all__ = [
    "CDF",
    "BinByBin",
    "DeCarvalho",
    "GowdaDiday",
    "Hellinger",
    "IchinoYaguchi",
    "JensenShannon",
    "KolmogorovSmirnov",
    "Metric",
    "Scale",
    "TotalVariation",
    "Wasserstein",
]
