import re

import pytest
from manual import BLOCKS, ROOT, run

import jhist


@pytest.mark.parametrize("page", BLOCKS)
@pytest.mark.slow
def test_code_blocks_run(page):
    run(page)


def test_the_reference_lists_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    listed = re.findall(r"^::: jhist\.(\w+)$", pages, re.MULTILINE)
    assert set(jhist.__all__) <= set(listed)
