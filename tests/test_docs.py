"""The docs' examples run, and their links lead somewhere."""

import itertools
import re
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parent.parent


RANDOM = ["README.md", "README.zh.md", "docs/guide.md", "docs/switching.md"]
FIXED = ["docs/crfsuite.md", "docs/export.md", "docs/jax.md", "docs/reference.md"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("page", "seed"),
    [*itertools.product(RANDOM, range(3)), *itertools.product(FIXED, [0])],
)
def test_the_examples_run(page, seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)
    assert blocks
    torch.manual_seed(seed)
    names = {}
    for number, block in enumerate(blocks, 1):
        exec(compile(block, f"{page}, example {number}", "exec"), names)


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w/.-]+\.(?:md|svg|py))[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
