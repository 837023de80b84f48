import inspect
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jhist
from jhist import plot

LONG = "a rather long name that goes on and on, number"


@pytest.fixture(scope="module")
def h():
    rng, n = np.random.default_rng(0), 4000
    records = {
        "unit": [f"{LONG} {u}" for u in np.arange(n) % 40],
        "Large": rng.uniform(-950_000, 950_000, n),
        "skewed": np.exp(2 * rng.normal(size=n)),
        "signed": np.sinh(3 * rng.normal(size=n)) * (rng.random(n) < 0.8),
        LONG: [f"{LONG} {c}" for c in np.where(rng.random(n) < 0.3, 37, rng.integers(60, size=n))],
    }
    return jhist.Histograms.from_samples(
        pd.DataFrame(records), by="unit", columns=list(records)[1:]
    )


@pytest.fixture(scope="module")
def tree(h):
    return jhist.MonotheticClustering(3, scale=True).fit(h)


def drawn_labels(axis):
    low, high = sorted(axis.get_view_interval())
    pairs = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=False)
    return [label for place, label in pairs if low <= place <= high and label.get_text()]


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("name", ["histograms", "bundles", "pyramids", "profiles", "heatmap"])
@pytest.mark.slow
def test_tick_labels_never_collide(h, tree, name, log):
    draw = {
        "histograms": lambda: plot.histograms(h[:2], log=log),
        "bundles": lambda: plot.bundles(h, tree, kind="density", log=log),
        "pyramids": lambda: plot.pyramids(h[:2], variables=["large", "signed"], log=log),
        "profiles": lambda: plot.profiles(tree, log=log),
        "heatmap": lambda: plot.heatmap(tree),
    }
    axes = np.ravel(draw[name]())
    figure = axes[0].figure
    for factor in 1, 0.75:
        figure.set_size_inches(factor * figure.get_size_inches())
        figure.draw_without_rendering()
        for side in "xaxis", "yaxis":
            labels = [label for ax in axes for label in drawn_labels(getattr(ax, side))]
            boxes = [label.get_window_extent() for label in labels]
            assert len(boxes) >= 2 or side == "yaxis"
            assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_the_tallest_bar_is_named(h):
    (ax,) = plot.histograms(h[:1], variables=LONG).flat
    names = [label.get_text() for label in drawn_labels(ax.xaxis)]
    assert len(names) < 30 and any(name.endswith(" 37") for name in names)


def test_log_axes_hold_every_sign_and_keep_areas(h):
    axes = plot.histograms(h[:1], variables=["SKEWED", "signed", "large"], log=["skewed", "Signed"])
    assert [ax.get_xscale() for ax in axes.flat] == ["log", "asinh", "linear"]
    assert axes[0, 1].get_xlim()[0] < 0 and 0 in axes[0, 1].get_xticks()
    density, edges, _ = axes[0, 0].patches[0].get_data()
    masses = np.diff(h[:1, "skewed"].cdf(edges)[0, 0])
    assert_allclose(density * np.diff(np.log(edges)), masses, atol=1e-9)


def test_a_heatmap_of_some_variables_names_its_units(h, tree):
    ax, order = plot.heatmap(tree, variables="skewed"), np.argsort(tree.labels_, kind="stable")
    drawn, own = ax.images[0].get_array(), jhist.pairwise(h[order, "skewed"])
    assert_allclose(drawn / drawn.max(), own / own.max(), atol=1e-9)
    ax.figure.draw_without_rendering()
    assert [int(label.get_text().split()[-1]) for label in drawn_labels(ax.yaxis)] == list(order)


def test_trees_of_ordinary_tables_name_rows_and_take_log_axes():
    frame = pd.DataFrame({"a": 10.0 ** np.arange(6), "b": 0.0}, index=list("uvwxyz"))
    tree = jhist.MonotheticClustering(2).fit(frame)
    assert [label.get_text() for label in plot.heatmap(tree).get_yticklabels()] == list("uvwxyz")
    assert [ax.get_xscale() for ax in plot.profiles(tree, log="A")[0]] == ["log", "linear"]
    assert plot.profiles(tree, log=True).shape == (2, 2)


def test_a_variable_of_categories_has_no_mean(h, tree):
    with pytest.raises(ValueError, match="Name one of its shares"):
        plot.pairs(tree, h, ["large", LONG])


@pytest.mark.parametrize("name", plot.__all__)
def test_docstrings_name_every_parameter(name):
    function = getattr(plot, name)
    text = inspect.getdoc(function)
    named = ", ".join(re.findall(r"^([\w, ]+) : ", text, re.MULTILINE)).split(", ")
    assert named == list(inspect.signature(function).parameters)
    assert "Returns\n" in text and f"jhist.plot.{name}(" in text
