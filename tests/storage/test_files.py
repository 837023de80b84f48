"""Saving and pickling today's results."""

import copy
import datetime
import decimal
import json
import pickle
import pkgutil
import uuid
import zipfile
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal, assert_equal
from stored_results import HISTOGRAMS, MAKERS, POINTS, answers

import jhist
from jhist._state import classes


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.jhist"


def reopened(result, path, **options):
    jhist.save(result, path, **options)
    return jhist.load(path)


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.slow
def test_every_result_answers_exactly_as_before(name, path):
    result = MAKERS[name]()
    pickled, expected = pickle.dumps(result), answers(name, result)
    for opened in reopened(result, path), pickle.loads(pickled), copy.deepcopy(result):
        assert type(opened) is type(result)
        assert_equal(answers(name, opened), expected)
    # The one module that a pickle names never moves.
    assert pickled.count(b"jhist.") == pickled.count(b"jhist._state.codec") == 1
    path.write_bytes(pickled)
    assert_equal(answers(name, jhist.load(path)), expected)


def test_every_stored_name_leads_to_its_class():
    for name, place in classes.PATHS.items():
        assert classes.name_of(pkgutil.resolve_name(place)) == name


@pytest.mark.parametrize(
    "name", ["tclust_points", "auto_points", "kmeans_points", "monothetic_points"]
)
def test_a_model_predicts_without_its_training_data(name, path):
    fit, new = MAKERS[name](), pd.concat([POINTS, POINTS * 1.2])
    bare = reopened(reopened(fit, path, training_data=False), path, training_data=False)
    assert_array_equal(bare.predict(new), fit.predict(new))
    assert sum(value.tobytes() in path.read_bytes() for value in POINTS.x.to_numpy()) < 9
    if name != "kmeans_points":
        with pytest.raises(ValueError, match="training_data=True"):
            bare.validity() if name == "monothetic_points" else bare.reweighted()


def test_what_is_nothing_without_its_data_is_refused(path):
    for result in HISTOGRAMS, {"tables": [HISTOGRAMS]}, MAKERS["polythetic_histograms"]():
        with pytest.raises(ValueError, match="training_data=False"):
            jhist.save(result, path, training_data=False)
    curves = MAKERS["ctl_curves"]()
    assert reopened(curves, path, training_data=False).to_frame().equals(curves.to_frame())


def test_names_and_options_of_every_kind(path):
    noon = datetime.datetime(2020, 1, 1, 12, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo"))
    names = [noon, noon.date(), noon.time(), noon - noon, decimal.Decimal("1.50"), uuid.UUID(int=7)]
    names += [pd.Timestamp(1, tz="UTC"), pd.Timedelta(5), pd.Period("2020Q1"), pd.Interval(0, 1.5)]
    names += [
        ("a", (2**70, None)),
        b"\xff",
        "\ud800",
        np.inf,
        np.float32(0.1),
        np.datetime64(3, "D"),
    ]
    options = [range(2, 9), {1: {2}}, np.dtype("f4"), pd.NA, np.str_("a")]
    for given, back in zip(names + options, reopened(names + options, path), strict=True):
        assert repr(back) == repr(given)
    for rng in np.random.default_rng(1), np.random.RandomState(1):
        rng.normal()
        assert reopened(rng, path).normal() == rng.normal()
    table = pl.DataFrame({"k": [1, 2], "family": ["a", "b"]})
    assert reopened(table, path).equals(table)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(4, 0, -2, name="n"),
        pd.Index(["a", None]),
        pd.Index([1, None], dtype="Int32"),
        pd.Index([(1, 2), (3, 4)], tupleize_cols=False),
        pd.date_range("2020", periods=2, tz="Europe/Paris"),
        pd.date_range("2020", periods=2, freq="W"),
        pd.period_range("2020", periods=2, freq="M"),
        pd.interval_range(0, 2),
        pd.CategoricalIndex(["b", "a"], ["b", "a", "c"], ordered=True),
        pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["p", "q"]),
    ],
)
def test_a_frames_index(index, path):
    frame = pd.DataFrame({"x": [1.0, 2.0], 3: ["a", "b"]}, index)
    pd.testing.assert_frame_equal(
        reopened(frame, path), frame, check_freq=not getattr(index, "tz", 0)
    )


def gap(u, v):
    return abs(u.edges[0] - v.edges[0])


@jhist.metrics.BinByBin
def unshared(u, v):
    return abs(u.masses - v.masses).sum()


def test_a_decorated_measure_and_values_that_would_change(path):
    jhist.save(unshared, path)
    assert jhist.load(path, trusted=__name__) == pickle.loads(pickle.dumps(unshared)) == unshared
    for value in np.ma.array([1, 2], mask=[0, 1]), pl.DataFrame({"n": [1, None]}):
        with pytest.raises(TypeError, match="Cannot save"):
            jhist.save([value], path)


class Mine(jhist.TrimmedKMeans):
    pass


def test_a_users_code_is_stored_by_name_and_needs_trust(path):
    for fit in jhist.MonotheticClustering(3, gap).fit(POINTS), Mine(3).fit(POINTS):
        jhist.save(fit, path)
        with pytest.raises(ValueError, match="trusted=.*test_files"):
            jhist.load(path)
        for opened in jhist.load(path, trusted=__name__), pickle.loads(pickle.dumps(fit)):
            assert type(opened) is type(fit) and opened.score(POINTS) == fit.score(POINTS)
    with pytest.raises(TypeError, match="top level"):
        jhist.save(jhist.MonotheticClustering(3, lambda u, v: 0), path)


def test_an_interrupted_save_leaves_the_old_file(path, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    jhist.save(HISTOGRAMS, path)
    monkeypatch.setattr(np.lib.format, "write_array", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jhist.save(HISTOGRAMS[:2], path)
    assert jhist.load(path) == HISTOGRAMS and list(path.parent.iterdir()) == [path]


def test_damage_anywhere_is_refused_or_harmless(path):
    h = jhist.datasets.iris_histograms()
    jhist.save(h, path)
    whole = path.read_bytes()
    for i in range(0, len(whole), 7):
        for content in whole[:i], whole[:i] + bytes([whole[i] ^ 0x55]) + whole[i + 1 :]:
            path.write_bytes(content)
            try:
                assert jhist.load(path) == h
            except ValueError as error:
                assert "damaged" in str(error) or "no part of" in str(error)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"format": 99, "jhist": "7.0"}, "jhist 7.0.*upgrade"),
        ({"result": {"class": "os.system", "id": 0, "fields": {}}}, "damaged"),
        ({"foreign": ["os.system"]}, "trusted="),
    ],
)
def test_a_later_format_or_other_code_is_refused(path, document, cause):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "jhist.json", json.dumps({"format": 1, "arrays": 0, "foreign": []} | document)
        )
    with pytest.raises(ValueError, match=cause):
        jhist.load(path)


class Gaps:
    def between(self, u, v):
        return gap(u, v)


def test_a_method_is_not_saved_without_its_object(path):
    with pytest.raises(TypeError, match="Cannot save"):
        jhist.save(jhist.PolytheticClustering(metric=Gaps().between), path)


def test_mistaken_paths_and_options_are_named(path):
    with pytest.raises(IsADirectoryError, match="is a folder"):
        jhist.save(HISTOGRAMS, path.parent)
    with pytest.raises(ValueError, match="training_data must be True or False"):
        jhist.save(HISTOGRAMS, path, training_data="no")
    path.write_text("city,income\nA,2\n")
    with pytest.raises(ValueError, match="jhist did not store it"):
        jhist.load(path)
