import numpy as np
import pytest
from references import blobs, towns
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import (
    GridSearchCV,
    cross_val_predict,
    cross_val_score,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jhist


@pytest.mark.filterwarnings("ignore:Only . ")
@parametrize_with_checks(
    [
        jhist.TClust(),
        jhist.AutoTClust([1, 3], constraint="spherical"),
        jhist.TrimmedKMeans(),
        jhist.MonotheticClustering(),
        jhist.PolytheticClustering(),
        jhist.WassersteinCoordinates(),
    ]
)
@pytest.mark.slow
def test_estimator_contract(estimator, check):
    check(estimator)


GROUPS = np.arange(90) % 3
TOWNS = towns()[:, ["income", "status"]]
ON_HISTOGRAMS = [
    jhist.TClust(random_state=0),
    jhist.AutoTClust(constraint="spherical", random_state=0),
    jhist.TrimmedKMeans(scale=True, random_state=0),
    jhist.MonotheticClustering(scale=True),
    jhist.PolytheticClustering(metric="hellinger"),
]


def test_histograms_are_split_with_their_labels():
    train, test, _, labels = train_test_split(TOWNS, GROUPS, test_size=9, stratify=GROUPS)
    assert len(train) == 81 and test == TOWNS.select(test.units.tolist())
    assert (test.units % 3 == labels).all()


@pytest.mark.parametrize("estimator", ON_HISTOGRAMS, ids=lambda one: type(one).__name__)
@pytest.mark.slow
def test_model_selection_on_histograms(estimator):
    search = GridSearchCV(estimator, {"n_clusters": [1, 3]}, cv=2, error_score="raise").fit(TOWNS)
    assert search.best_params_ == {"n_clusters": 3}
    piped = make_pipeline(FunctionTransformer(lambda h: h[:, ::-1]), search.best_estimator_)
    labels = cross_val_predict(piped, TOWNS, cv=2)
    for fold in np.split(np.arange(len(TOWNS)), 2):
        placed = fold[labels[fold] >= 0]
        assert len(placed) > 0.75 * len(fold)
        assert adjusted_rand_score(GROUPS[placed], labels[placed]) == 1


def test_coordinates_in_a_pipeline():
    piped = make_pipeline(jhist.WassersteinCoordinates(2), StandardScaler(), LogisticRegression())
    assert cross_val_score(piped, TOWNS, GROUPS, cv=2).min() > 0.95


def test_scores():
    x = blobs(0)[0]
    tree = jhist.MonotheticClustering(4).fit(x)
    assert tree.score(x) == pytest.approx(tree.explained_inertia_[-1])
    means = jhist.TrimmedKMeans(3, random_state=0).fit(x)
    assert means.score(x) == pytest.approx(-means.inertia_ / 228)


def test_a_clone_keeps_its_start():
    x = blobs(0)[0]
    first = jhist.TClust(3, random_state=0).fit(x)
    assert clone(jhist.TClust(3, init=first)).fit(x).log_likelihood_ == pytest.approx(
        first.log_likelihood_
    )
    assert clone(jhist.TrimmedKMeans(init=TOWNS[:2])).init == TOWNS[:2]
