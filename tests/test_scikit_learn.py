import pytest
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
    ]
)
def test_estimator_contract(estimator, check):
    check(estimator)
