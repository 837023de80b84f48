"""Every way in and every frame out, with nothing but jhist's own dependencies."""

import numpy as np
import pandas as pd

import jhist
from jhist import Histograms

rng = np.random.default_rng(0)
town = np.arange(40).repeat(30)
records = pd.DataFrame({"town": town.astype(str), "x": rng.normal(town % 2 * 4)})
records["kind"] = rng.choice(["a", "b"], len(town))
records["grade"] = pd.Categorical.from_codes(town % 2, ["low", "high"], ordered=True)
records["wait"] = pd.to_timedelta(town % 2, "min")

h = Histograms.from_samples(records, "town", ["x", "kind", "grade", "wait"], bins=8)
assert Histograms.from_bins(h.to_frame()) == h
assert Histograms.from_chunks([records[:500], records[500:]], "town", bins=h) == h
assert Histograms.from_crosstab(pd.crosstab(records.town, records.kind)).n_bins == 2
wide = pd.DataFrame({"area": ["n", "s"], "0-4": [1, 2], "5-9": [3, 4]})
assert Histograms.from_wide(wide).edges.tolist() == [[0, 5, 10]]
assert Histograms.from_histograms([np.histogram(records.x)]).counts.item() == len(town)
assert h.describe().shape == (160, 11) and h.shares("kind").shape == (40, 2)
assert np.allclose(h.mean("frame").wait[:2], [0, 60])

x = h.mean()[:, [0, 2]] + rng.normal(0, 0.1, (40, 2))
tree, fit = jhist.MonotheticClustering(2).fit(h), jhist.TClust(2, random_state=0).fit(x)
assert (tree.labels_ == np.arange(40) % 2).all() and sorted(fit.sizes_)[0] >= 18
curves = jhist.ctl_curves(x, [1, 2], [0.05], random_state=0)
frames = [
    jhist.pairwise(x, output="frame"),
    jhist.paired(h, h, output="frame"),
    tree.splits_frame(),
    tree.validity(),
    fit.assignments().to_frame(),
    fit.assignments().summary(),
    fit.explain_outliers(x),
    curves.to_frame(),
    jhist.WassersteinCoordinates().set_output(transform="pandas").fit_transform(h),
]
assert all(isinstance(frame, pd.DataFrame) and len(frame) for frame in frames)
assert np.isfinite(jhist.embed(x)).all()
jhist.plot.profiles(tree)
jhist.plot.clusters(fit, x)
