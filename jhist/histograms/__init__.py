"""Histogram-valued tables: the container, its constructors, moments and quantiles."""

from jhist.histograms.cells import Cell
from jhist.histograms.container import Histograms

__all__ = ["Cell", "Histograms"]
