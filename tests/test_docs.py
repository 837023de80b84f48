import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import jhist

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", BLOCKS)
def test_code_blocks_run(page):
    namespace = {"__name__": "__main__"}
    for block in BLOCKS[page]:
        exec(compile(block, page, "exec"), namespace)
    plt.close("all")


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    names = jhist.__all__ + jhist.plot.__all__ + jhist.kernels.__all__
    assert [name for name in names if not re.search(rf"\b{name}\b", reference)] == []
