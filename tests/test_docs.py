import re

import pytest
from manual import BLOCKS, ROOT, run

import jhist


@pytest.mark.parametrize("page", BLOCKS)
def test_code_blocks_run(page):
    run(page)


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    names = jhist.__all__ + jhist.plot.__all__ + jhist.kernels.__all__
    assert [name for name in names if not re.search(rf"\b{name}\b", reference)] == []
