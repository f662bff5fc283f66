"""The pages of the manual, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [
    path.relative_to(ROOT).as_posix()
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.S | re.M)


def read(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page, language):
    return [code for kind, code in FENCE.findall(read(page)) if kind == language]


def run(page, edit=str, **names):
    """Run a page's Python examples in turn, and give the names that they define."""
    for number, block in enumerate(blocks(page, "python"), 1):
        exec(compile(edit(block), f"{page}, example {number}", "exec"), names)
    return names


def added_lines(*, keras):
    """The lines that diffs tell a reader to write. Keras needs a process of its own."""
    lines = [line for page in PAGES for diff in blocks(page, "diff") for line in diff.splitlines()]
    return sorted({x[2:] for x in lines if x.startswith("+") and ("keras" in x) == keras})
