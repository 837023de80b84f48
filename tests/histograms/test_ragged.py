"""One unit of very many bins among many of few."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import smooth

import jhist
from jhist import Histograms

NARROW, WIDE = smooth(0, 150, s=4), smooth(1, 1, s=2000).transform("asinh")
RAGGED = Histograms.concat([NARROW[:70], WIDE, NARROW[70:]])
DENSE = Histograms(RAGGED.edges, RAGGED.weights)
CALLS = {
    "moments": lambda h: np.dstack([h.mean(), h.skewness(), h.quantile([0.3]), h.cdf([4])]),
    "selection": lambda h: h[[71, 70, 3], ::-1].std(),
    "rebin": lambda h: h.rebin(7).weights,
    "transform": lambda h: h.transform("asinh").mean(),
    "pool": lambda h: h.pool(h[60:80]).quantile([0.4]),
    "join": lambda h: Histograms.concat([h, h[::-1].replaced(units=h.units)], axis=1).mean(),
    "pairwise": lambda h: jhist.pairwise(h[60:80], per_variable=True),
    "other measure": lambda h: jhist.pairwise(h, h[69:72], "gowda_diday", scale=True),
    "neighbours": lambda h: jhist.nearest_neighbors(h[69:72], h).distances,
    "barycentre": lambda h: jhist.barycenter(h, labels=np.arange(151) % 2).quantile([0.2, 0.9]),
    "k-means": lambda h: jhist.TrimmedKMeans(2, init=h[:2]).fit(h).score_samples(h),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_results_are_those_of_the_padded_table(name):
    assert (len(RAGGED.store.parts), len(DENSE.store.parts)) == (2, 1)
    assert_allclose(CALLS[name](RAGGED), CALLS[name](DENSE), rtol=1e-7, atol=1e-7)


def test_it_reads_and_stores_as_any_table():
    assert RAGGED == DENSE == pickle.loads(pickle.dumps(RAGGED))
    assert RAGGED.to_frame().equals(DENSE.to_frame())
    assert Histograms.from_bins(RAGGED.to_frame()) == RAGGED
    assert len(pickle.dumps(RAGGED)) < len(pickle.dumps(DENSE)) / 50
    for h in RAGGED, DENSE:
        assert h[:70].n_bins == 4 and h[:70] == NARROW[:70]
    frame = RAGGED.to_frame().query("unit != 5 or variable != 1")
    assert Histograms.from_bins(frame, keep_empty=True).missing.sum() == 1
    assert 5 not in Histograms.from_bins(frame, drop_empty=True).units
    with pytest.raises(ValueError, match="Unit 5, variable 1"):
        Histograms.from_bins(frame)


@pytest.mark.slow
def test_memory_follows_the_bins_that_there_are():
    cells = [(np.ones(5), np.arange(6.0) + i % 2 * 9) for i in range(20_000)]
    cells.insert(7, (np.ones(5000), np.linspace(0, 5, 5001)))
    tracemalloc.start()
    h = Histograms.from_histograms(cells)
    labels = jhist.MonotheticClustering(2).fit(h).labels_
    centre, frame, text = jhist.barycenter(h), h.to_frame(), repr(h)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Padded, its weights alone would take 800 MB.
    assert peak < 100e6 and len(frame) == 105_000 and "5,000 bins" in text
    assert_array_equal(labels, h.mean()[:, 0] > 5)
    assert_allclose(centre.mean(), h.mean().mean())
