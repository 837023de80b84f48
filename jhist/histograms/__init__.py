"""Histogram-valued tables: the container, its constructors, moments and quantiles."""

from jhist.histograms.cells import Cell
from jhist.histograms.container import Histograms, as_histograms

__all__ = ["Cell", "Histograms", "as_histograms"]
