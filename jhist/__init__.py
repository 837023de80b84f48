from jhist import datasets, metrics
from jhist.histograms import Cell, Histograms
from jhist.metrics.matrix import nearest_neighbors, pairwise, wasserstein_decomposition
