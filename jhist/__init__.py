from jhist import datasets, metrics
from jhist.histograms import Cell, Histograms
from jhist.metrics.matrix import nearest_neighbors, pairwise, wasserstein_decomposition
from jhist.geometry.barycenters import barycenter
from jhist.geometry.embedding import embed
from jhist.geometry.coordinates import WassersteinCoordinates
from jhist.trimmed.curves import ctl_curves, ic_curves
from jhist.trimmed.tclust import TClust
from jhist.trimmed.kmeans import TrimmedKMeans
