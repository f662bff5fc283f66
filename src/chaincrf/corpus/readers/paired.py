"""A file of sentences beside a file of their tags, such as `seq.in` and `seq.out`."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from chaincrf.corpus.readers.cells import holds_tag_lists, holds_unknown_lists
from chaincrf.corpus.readers.layers import build_sentences
from chaincrf.corpus.readers.source import Source
from chaincrf.corpus.readers.table import rows_of_sentences
from chaincrf.corpus.sentence import Sentence
from chaincrf.corpus.text_files import load, unify_line_ends

# The words in which the two files' names differ.
_NAMES = (
    *(("in", "out"), ("source", "target"), ("src", "tgt")),
    *((a, b) for a in ("words", "sentences", "text") for b in ("tags", "labels")),
)


def partners(path: str) -> list[Path]:
    """The files that may be the other half of this one."""
    name = Path(path).name
    swaps = (*_NAMES, *(pair[::-1] for pair in _NAMES))
    names = (re.sub(f"(?<![a-z]){a}(?![a-z])", b, name) for a, b in swaps)
    return [x for other in names if other != name and (x := Path(path).with_name(other)).is_file()]


def read_paired(source: Source, sample: Sequence[str]) -> list[Sentence] | None:
    """Read `source` with its partner file, or return None if it has none."""
    for path in partners(source.name):
        loaded = unify_line_ends(load(str(path), source.options.encoding).text)
        other = Source(str(path), loaded, source.options)
        ours, theirs = _tag_evidence(sample), _tag_evidence(loaded[:20000].split("\n"))
        if ours == theirs:
            continue
        holds_tags = ours > theirs
        source.log.add("format", f"the {'text is' if holds_tags else 'tags are'} from {path.name}")
        texts, tags = (other, source) if holds_tags else (source, other)
        pairs = zip_longest(texts.text.split("\n"), tags.text.split("\n"), fillvalue="")
        lines = [(n, _spaced(a), _spaced(b)) for n, (a, b) in enumerate(pairs, 1)]
        return build_sentences(rows_of_sentences((x for x in lines if any(x[1:])), source), source)
    return None


def _spaced(line: str) -> str:
    return re.sub("[ \t]+", " ", line).strip(" ")


def _tag_evidence(lines: Sequence[str]) -> tuple[bool, bool]:
    filled = [_spaced(line) for line in lines if line.strip()]
    return holds_tag_lists(filled), holds_unknown_lists(filled)
