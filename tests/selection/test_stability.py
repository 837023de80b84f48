import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import jhist
from jhist import TClust

# One real group, and a round cloud that is cut in two.
X = np.random.default_rng(0).normal(size=(240, 2)) + 20 * (np.arange(240)[:, None] < 40)
OPTIONS = {"equal_weights": True, "random_state": 0}


@pytest.fixture(scope="module")
def result():
    fit = TClust(3, 0.05, 1, **OPTIONS).fit(X)
    return jhist.stability(fit, 20, alpha=[0.3, 0.05], max_ratio=[1, 50], random_state=0)


def test_a_real_group_is_stable_and_an_arbitrary_cut_is_not(result):
    assert result.resamples.shape == (20, 3) and result.jaccard[2] == 1
    assert result.jaccard[:2].max() < 0.8 and result.dissolved[2] == 0 < result.dissolved[0]
    assert_allclose(result.to_frame().jaccard, result.resamples.mean(axis=0))
    assert "20 resamples" in repr(result) and "1.00 at 0.05" in repr(result)


def test_weights_that_are_no_counts_add_no_firmness():
    fit = TClust(3, 0.05, 1, **OPTIONS).fit(X, sample_weight=np.full(240, 1.0001))
    found = jhist.stability(fit, 20, alpha=[0.3, 0.05], max_ratio=[1, 50], random_state=0)
    assert found.jaccard[:2].max() < 0.8


def test_the_paths_are_those_of_separate_fits(result):
    own, other = (TClust(3, 0.05, ratio, **OPTIONS).fit(X) for ratio in (1, 50))
    kept = own.labels_ >= 0
    ours, theirs = own.labels_[kept], other.predict(X[kept], level=0)
    assert_allclose(result.max_ratio.agreement, [1, adjusted_rand_score(ours, theirs)], atol=0.1)
    assert result.alpha.values.tolist() == [0.05, 0.3] and result.alpha.own == 0.05
    assert_array_equal(result.alpha.jaccard[0], 1)


def test_the_plot_shows_every_resample_and_both_paths(result):
    resamples, along_alpha, along_ratio = jhist.plot.stability(result)
    assert_array_equal(resamples.lines[1].get_ydata(), result.resamples[:, 1])
    assert_array_equal(along_alpha.lines[3].get_ydata(), result.alpha.agreement)
    assert_array_equal(along_ratio.lines[0].get_ydata(), result.max_ratio.jaccard[:, 0])
    pyplot.close("all")
