"""One result of each kind, and what is asked of it. Run it to store them for a release."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from references import blobs, towns

import jhist

POINTS = pd.DataFrame(blobs(0, n=120)[0], [f"row {i}" for i in range(120)], ["x", "y"])
HISTOGRAMS = towns(0, 24, gaps=True)
_NUMERIC = jhist.datasets.iris_histograms()

MAKERS = {
    "histograms": lambda: HISTOGRAMS,
    "tclust_points": lambda: jhist.TClust(3, random_state=0).fit(POINTS, None, np.arange(120) % 3),
    "tclust_histograms": lambda: jhist.TClust(2, n_terms=2, random_state=0).fit(HISTOGRAMS),
    "auto_points": lambda: jhist.AutoTClust([2, 3], constraint="spherical", random_state=0).fit(
        POINTS
    ),
    "kmeans_points": lambda: jhist.TrimmedKMeans(3, random_state=0).fit(POINTS),
    "kmeans_histograms": lambda: jhist.TrimmedKMeans(2, 0.2, random_state=0).fit(_NUMERIC),
    "monothetic_points": lambda: jhist.MonotheticClustering(3).fit(POINTS),
    "monothetic_histograms": lambda: jhist.MonotheticClustering(3, scale=True).fit(HISTOGRAMS),
    "polythetic_histograms": lambda: jhist.PolytheticClustering(3, "ichino_yaguchi").fit(_NUMERIC),
    "coordinates": lambda: jhist.WassersteinCoordinates(2).fit(_NUMERIC),
    "embedding": lambda: jhist.embed(_NUMERIC),
    "ctl_curves": lambda: jhist.ctl_curves(POINTS, [2, 3], [0.05, 0.1], random_state=0),
    "ic_curves": lambda: jhist.ic_curves(POINTS, [2, 3], [1, 9], random_state=0),
    "kmeans_curves": lambda: jhist.kmeans_curves(POINTS, [2, 3], [0.05, 0.1], random_state=0),
    "stability": lambda: jhist.stability(jhist.TClust(3, random_state=0).fit(POINTS), 3),
    "neighbors": lambda: jhist.nearest_neighbors(_NUMERIC, n_neighbors=2),
}


def answers(name, result, points=POINTS, histograms=HISTOGRAMS):
    if hasattr(result, "labels_"):
        table = points if "points" in name else histograms
        table = _NUMERIC if "sepal_width" in result.schema_.names.tolist() else table
        return [result.labels_, result.predict(table), result.score(table)]
    return {
        "histograms": lambda h: [h.weights, h.edges, h.sample_sizes],
        "coordinates": lambda fitted: [fitted.transform(_NUMERIC)],
        "embedding": lambda drawn: [np.asarray(drawn), np.asarray(drawn.place(_NUMERIC[:2]))],
        "ctl_curves": lambda grid: [grid.log_likelihood, grid.model(3, 0.1).labels_],
        "ic_curves": lambda grid: [grid.bic, grid.best().labels_],
        "kmeans_curves": lambda grid: [grid.inertia, grid.model(3, 0.1).labels_],
        "stability": lambda found: [found.jaccard, found.alpha.agreement],
        "neighbors": list,
    }[name](result)


if __name__ == "__main__":
    folder = Path(__file__).parent / "storage" / jhist.__version__
    folder.mkdir()
    results = {name: make() for name, make in MAKERS.items()}
    for name, result in (results | {"points": POINTS}).items():
        jhist.save(result, folder / f"{name}.jhist")
    jhist.save(results["tclust_points"], folder / "bare.jhist", training_data=False)
    (folder / "auto_points.pkl").write_bytes(pickle.dumps(results["auto_points"]))
    expected = {name: answers(name, result) for name, result in results.items()}
    (folder / "expected.json").write_text(json.dumps(expected, default=np.ndarray.tolist))
