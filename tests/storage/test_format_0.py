"""The files that release 0.1.0 wrote, against what it computed from them."""

import datetime
import json
import pickle
import zoneinfo
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jhist

FOLDER = Path(__file__).with_name("0.1.0")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
POINTS = pd.read_csv(FOLDER / "points.csv")
TABLE = jhist.Histograms.from_bins(pd.read_csv(FOLDER / "bins.csv"))


def stored(name):
    return jhist.load(FOLDER / f"{name}.pkl")


@pytest.mark.parametrize("name", [name for name in EXPECTED if "predict" in EXPECTED[name]])
def test_a_fit_predicts_as_it_did_and_has_all_of_a_new_fits_attributes(name):
    data, fit = POINTS if name.endswith("points") else TABLE, stored(name)
    for opened in fit, pickle.loads(pickle.dumps(fit)):
        assert_array_equal(opened.labels_, EXPECTED[name]["labels_"])
        assert_array_equal(opened.predict(data), EXPECTED[name]["predict"])
    assert fit.summary().clusters["size"].tolist() == np.bincount(fit.labels_ + 1)[1:].tolist()
    assert vars(fit).keys() == vars(type(fit)(**fit.get_params()).fit(data)).keys()


def test_the_views_of_stored_fits():
    fit = stored("tclust_points")
    assert_allclose(fit.means_, EXPECTED["tclust_points"]["means_"])
    assert_allclose(fit.score_samples(POINTS)[fit.labels_ >= 0].sum(), fit.log_likelihood_)
    assert_allclose(fit.bayes_factors_, fit.assignments(POINTS).bayes_factors, atol=1e-9)
    assert_array_equal(fit.assignments().second_best, fit.assignments(POINTS).second_best)
    means = stored("kmeans_points")
    assert_allclose(-means.score_samples(POINTS)[means.labels_ >= 0].sum(), means.inertia_)
    assert stored("monothetic_histograms").rules() == EXPECTED["monothetic_histograms"]["rules"]
    tree = stored("polythetic_points")
    assert_allclose(tree.prototypes(), POINTS.groupby(tree.labels_).mean())
    assert_allclose(tree.validity().explained_inertia, tree.explained_inertia_, atol=1e-12)


def test_tables_coordinates_and_embeddings():
    for h in TABLE, stored("histograms"):
        assert_allclose(h.mean(), EXPECTED["histograms"]["mean"])
    assert_allclose(stored("coordinates").transform(TABLE), EXPECTED["coordinates"]["transform"])
    assert stored("embedding").stress == EXPECTED["embedding"]["stress"]


def test_grids():
    curves, expected = stored("ctl_curves"), EXPECTED["ctl_curves"]
    assert_allclose(curves.log_likelihood, expected["log_likelihood"])
    assert_array_equal(curves.model(3, 0.1).labels_, expected["model(3, 0.1).labels_"])
    assert curves.suggest().n_clusters == curves.bootstrap(random_state=0).n_clusters == 3
    criteria = stored("ic_curves")
    assert_allclose(criteria.to_frame().bic, np.ravel(EXPECTED["ic_curves"]["bic"]))
    assert_allclose(criteria.best().bic_, np.min(EXPECTED["ic_curves"]["bic"]))


def test_an_old_fit_that_pickle_load_could_half_open_names_the_remedy():
    with pytest.raises(ValueError, match="jhist.load"):
        jhist.PolytheticClustering().__setstate__({"metric": "precomputed", "_variables": None})


def test_units_named_by_dates_and_intervals_need_no_trust(tmp_path):
    noon = datetime.datetime(2020, 1, 1, 12, tzinfo=zoneinfo.ZoneInfo("UTC"))
    names = [noon, pd.Timestamp("2021-01-01"), pd.Interval(0, 1), ("a", datetime.date(2020, 1, 1))]
    names += [pd.Period("2020-01-01", unit) for unit in ("Y", "Q", "M", "W", "D", "h", "min")]
    h = jhist.Histograms([[0, 1]], np.ones((len(names), 1, 1)), names)
    # As 0.1.0 pickled a table.
    old = type("Old", (), {"__reduce__": lambda _: (jhist.Histograms, (h.edges, h.weights, names))})
    (tmp_path / "h.pkl").write_bytes(pickle.dumps(old()))
    assert jhist.load(tmp_path / "h.pkl") == h


def test_other_code_runs_only_when_it_is_trusted(tmp_path, capsys):
    class Greeting:
        def __reduce__(self):
            return print, ("hello",)

    path = tmp_path / "other.pkl"
    path.write_bytes(pickle.dumps(Greeting()))
    with pytest.raises(ValueError, match=r"trusted=\['builtins.print'\]"):
        jhist.load(path, trusted=["builtins.pr"])
    assert not capsys.readouterr().out
    jhist.load(path, trusted=["builtins.print"])
    assert capsys.readouterr().out == "hello\n"


def test_a_damaged_file_gets_a_clear_error(tmp_path):
    path = tmp_path / "file.pkl"
    for content in (FOLDER / "tclust_points.pkl").read_bytes()[:900], b"", b"a,b\n1,2\n":
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            jhist.load(path)
