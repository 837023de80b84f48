"""The Python blocks of the README and the docs. As a script it runs them, and then `smoke`."""

import contextlib
import re
import runpy
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


def run(page):
    namespace = {"__name__": "__main__"}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for block in BLOCKS[page]:
            exec(compile(block, page, "exec"), namespace)
    plt.close("all")


if __name__ == "__main__":
    for page in BLOCKS:
        run(page)
    runpy.run_path(str(ROOT / "tests" / "smoke.py"))
