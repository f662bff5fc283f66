"""Trains small Chinese taggers with many tags, so that the layer can be timed on real scores.

Each word of a treebank is a span of characters. Its type joins its POS tags and its dependency
relation, and a word of a rarer type is left outside all spans.
"""

import random
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from chaincrf import CRF, TagSet

BATCH, EPOCHS, WIDTH = 32, 4, 128
Words = list[tuple[str, str]]  # each word, and its type


def read_words(file: Path) -> list[Words]:
    blocks = file.read_text(encoding="utf-8").strip().split("\n\n")
    tables = [[x.split("\t") for x in block.splitlines() if x[0] != "#"] for block in blocks]
    return [[(row[1], f"{row[3]}/{row[4]}/{row[7]}") for row in table] for table in tables]


class JointTagger(nn.Module):
    """A window of five characters, one hidden layer, and a CRF under BIOES constraints."""

    def __init__(self, sentences: list[Words], num_types: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        words = [pair for sentence in sentences for pair in sentence]
        self.types = dict(Counter(kind for _, kind in words).most_common(num_types))
        tagset = TagSet.for_types(list(self.types), "BIOES")
        self.tags = {label: tag for tag, label in enumerate(tagset.labels)}
        characters = sorted({c for word, _ in words for c in word})
        self.numbers = {c: number for number, c in enumerate(characters, 1)}
        self.embedding = nn.Embedding(len(characters) + 1, WIDTH // 2, padding_idx=0)
        self.window = nn.Conv1d(WIDTH // 2, WIDTH, 5, padding="same")
        self.projection = nn.Linear(WIDTH, len(tagset))
        self.crf = CRF(len(tagset), batch_first=True, constraints=tagset)

    def encode(self, sentence: Words) -> Tensor:
        """(L, 2): each character's number and tag."""
        rows = []
        for word, kind in sentence:
            places = "S" if len(word) == 1 else f"B{'I' * (len(word) - 2)}E"
            for character, place in zip(word, places, strict=True):
                tag = self.tags[f"{place}-{kind}" if kind in self.types else "O"]
                rows.append((self.numbers.get(character, 0), tag))
        return torch.tensor(rows)

    def forward(self, rows: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The emissions, gold tags and mask of some encoded sentences."""
        numbers, tags = pad_sequence(rows, batch_first=True).unbind(2)
        mask = torch.arange(tags.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
        return self.projection(self.window(self.embedding(numbers).mT).mT.relu()), tags, mask

    def fit(self, sentences: list[Words]) -> None:
        rows = sorted(map(self.encode, sentences), key=len)
        batches = [rows[first : first + BATCH] for first in range(0, len(rows), BATCH)] * EPOCHS
        random.Random(0).shuffle(batches)
        optimizer = torch.optim.Adam(self.parameters(), lr=0.01)
        for batch in batches:
            optimizer.zero_grad()
            self.crf.loss(*self(batch)).backward()
            optimizer.step()
