import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each may import only from those before it.
ORDER = [
    *("_version", "_device", "_tables", "_state", "histograms", "metrics", "geometry", "diagnosis"),
    *("divisive", "trimmed", "selection", "storage", "plot", "datasets", "kernels"),
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "jhist").rglob("*.py")
}


def imports(module):
    """Those inside functions and those only for type checkers too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


def test_imports_run_one_way():
    graph = {module: set(imports(module)) for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)
    del graph["jhist"]
    for module, used in graph.items():
        own, *others = (ORDER.index(name.split(".")[1]) for name in (module, *used))
        assert max(others, default=0) <= own, module
