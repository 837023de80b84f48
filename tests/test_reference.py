"""What `help()` says of every public name."""

import doctest
import inspect
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import jhist
from jhist.diagnosis.strength import Assignments
from jhist.geometry.embedding import Embedding
from jhist.selection.curves import CTLCurves, ICCurves
from jhist.selection.kmeans_curves import KMeansCurves
from jhist.selection.stability import Stability

RESULTS = Assignments, CTLCurves, Embedding, ICCurves, KMeansCurves, Stability
INTERNAL = "Internal"  # begins the docstring of a member that only jhist itself calls


def _public():
    """Functions, classes and their members by name, each once."""
    found = {}
    for module in jhist, jhist.datasets, jhist.kernels, jhist.metrics, jhist.plot:
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                found.setdefault(value, f"{module.__name__}.{name}")
    for kind in [*filter(inspect.isclass, found), *RESULTS]:
        for base in (base for base in kind.__mro__ if base.__module__.startswith("jhist")):
            for name, member in vars(base).items():
                member = getattr(member, "__func__", member)
                is_code = inspect.isfunction(member) or isinstance(member, property)
                if (
                    is_code
                    and not name.startswith("_")
                    and not issubclass(kind, jhist.metrics.Metric)
                ):
                    found.setdefault(member, f"{base.__name__}.{name}")
    documented = {name: value for value, name in found.items()}
    return {
        n: v for n, v in documented.items() if not (inspect.getdoc(v) or "").startswith(INTERNAL)
    }


PUBLIC = _public()


def section(text, title):
    match = re.search(rf"^{title}\n-+\n(.*?)(?=^\w+\n-+\n|\Z)", text, re.MULTILINE | re.DOTALL)
    return match[1] if match else ""


@pytest.mark.parametrize("name", PUBLIC)
@pytest.mark.slow
def test_help_gives_parameters_returns_and_an_example_that_runs(name):
    value = PUBLIC[name]
    assert (text := inspect.getdoc(value))
    if isinstance(value, property):
        return
    entries = section(text, "Parameters") + section(text, "Attributes")
    described = re.findall(r"\w+", " ".join(re.findall(r"^(\S[^:\n]*)", entries, re.MULTILINE)))
    signature = inspect.signature(value)
    assert value is jhist.Summary or set(signature.parameters) - {"self", "cls"} <= set(described)
    returns = not inspect.isclass(value) and signature.return_annotation is not None
    assert section(text, "Returns") or not returns
    names = {"jhist": jhist, "np": np, "pd": pd, "__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    plt.close("all")
    assert tried and not failed
