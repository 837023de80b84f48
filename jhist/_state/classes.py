"""The stored name of each class, which never changes, and where its code is now.

Moving a class changes only its line here. Changing its fields needs a new `FORMAT` and a migration.
"""

FORMAT = 1

_BY_MODULE = {
    "_device.transfer": ["Stored"],
    "_state.withheld": ["Withheld"],
    "histograms.cells": ["Cell"],
    "histograms.clusterer": ["Schema"],
    "histograms.container": ["Histograms"],
    "histograms.levels": ["Levels"],
    "histograms.transforms": ["Compression"],
    "metrics.base": ["BinByBin", "FromFunction", "Layout", "Scale"],
    "metrics.comparison": ["Comparison"],
    "metrics.cumulative": ["CDF", "KolmogorovSmirnov", "Wasserstein"],
    "metrics.densities": ["Hellinger", "JensenShannon", "TotalVariation"],
    "metrics.matrix": ["Decomposition"],
    "metrics.measure": ["Measure"],
    "metrics.overlap": ["DeCarvalho", "GowdaDiday", "IchinoYaguchi"],
    "metrics.reductions": ["Neighbors"],
    "geometry.coordinates": ["WassersteinCoordinates"],
    "geometry.donors": ["Donors"],
    "geometry.embedding": ["Atlas", "ClassicalScaling", "Embedding"],
    "divisive.base": ["Split"],
    "divisive.monothetic": ["MonotheticClustering"],
    "divisive.polythetic": ["PolytheticClustering"],
    "divisive.subjects": ["Subject"],
    "divisive.tree": ["Question", "Tree"],
    "divisive.units": ["Units"],
    "diagnosis.profiles": ["Profile"],
    "diagnosis.summary": ["Summary"],
    "diagnosis.strength": ["Assignments", "StoredStrength"],
    "trimmed.base": ["Task"],
    "trimmed.columns": ["Scaling"],
    "trimmed.families": ["Model"],
    "trimmed.fit": ["Fit"],
    "trimmed.kmeans": ["Read", "Scatter", "TrimmedKMeans"],
    "trimmed.noise": ["SamplingNoise"],
    "trimmed.parameters": ["Gaussians", "Limits", "Moments", "Problem", "Start"],
    "trimmed.scaling": ["Standard"],
    "trimmed.search.data": ["Data"],
    "trimmed.search.solver": ["Settings"],
    "trimmed.space": ["Basis", "Space"],
    "trimmed.tails": ["Law", "Learnt", "Tails"],
    "trimmed.tclust": ["TClust"],
    "trimmed.training": ["Training"],
    "trimmed.weights": ["RowWeights"],
    "selection.advice": ["Suggestion"],
    "selection.auto": ["AutoTClust"],
    "selection.bootstrap": ["Bootstrap"],
    "selection.criterion": ["Shape"],
    "selection.curves": ["CTLCurves", "ICCurves"],
    "selection.grids": ["GridRecord"],
    "selection.kmeans_curves": ["KMeansCurves"],
    "selection.reasons": ["Verdict"],
    "selection.stability": ["Path", "Stability"],
}
PATHS = {name: f"jhist.{module}:{name}" for module, names in _BY_MODULE.items() for name in names}
_NAMES = {path: name for name, path in PATHS.items()}


def name_of(kind: type) -> str | None:
    return _NAMES.get(f"{kind.__module__}:{kind.__qualname__}")
