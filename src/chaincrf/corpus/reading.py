"""From a path to a corpus."""

import os
from collections.abc import Sequence
from pathlib import Path

from chaincrf.corpus.sentence import Corpus, Sentence, entities_at
from chaincrf.corpus.tokenize import join
from chaincrf.schemes import TagSet


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    encoding: str | None = None,
    columns: str | None = None,
    labels: str | Sequence[str] | None = None,
) -> Corpus:
    """Read a tab-separated column or CoNLL-U file."""
    blocks: list[list[list[str]]] = [[]]
    for line in Path(path).read_text(encoding or "utf-8").split("\n"):
        if not line.strip():
            blocks.append([])
        elif "\t" in line:
            blocks[-1].append(line.split("\t"))
    blocks = [block for block in blocks if block]
    width = len(blocks[0][0])
    if width == 10:
        words = [[row for row in block if row[0].isdigit()] for block in blocks]
        sentences = [
            Sentence.from_tokens([r[1] for r in b], None, [r[3] for r in b]) for b in words
        ]
        return Corpus(tuple(sentences), str(path), "conllu", "utf-8")
    token = int(width > 2)
    tagset = TagSet(sorted({row[token + 1] for block in blocks for row in block}))
    sentences = []
    for block in blocks:
        tokens = tuple(row[token] for row in block)
        text, offsets = join(tokens)
        entities = entities_at(tagset.spans(row[token + 1] for row in block), offsets)
        sentences.append(Sentence(text, tokens, offsets, entities))
    return Corpus(tuple(sentences), str(path), "conll", "utf-8", tagset.scheme)
