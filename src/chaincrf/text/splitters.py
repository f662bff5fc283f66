"""Wraps a Hugging Face tokenizer, to give the sub-word pieces of each word or character."""

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from chaincrf.text.subwords import align, join

# Attention costs the square of the length, and a tag seldom depends on text further away.
_MAX_WINDOW = 512
_FILE = "tokenizer.json"
_FOLDER = "tokenizer"
_SURROGATES = re.compile("[\ud800-\udfff]")


def window_size(model: Any, tokenizer: Any, most: int = _MAX_WINDOW) -> int:
    """The most pieces, special tokens included, to show the model at once."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or -1
    if positions <= 0:  # Relative positions have no limit.
        return min(most, int(tokenizer.model_max_length))
    # Models like RoBERTa number their positions from one past the padding index.
    for key, module in model.named_modules():
        if key.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
            positions -= module.padding_idx + 1
    return min(most, int(tokenizer.model_max_length), int(positions))


class Pieces(NamedTuple):
    ids: list[int]
    """The ids of the sentence's pieces, without special tokens."""
    of_units: list[range]
    """For each unit, its indices into `ids`, as `align` gives them."""


class Splitter(ABC):
    """Splits sentences into pieces. "[SEP]" in a sentence is text, never a special token."""

    needs_transformers = False

    def __init__(self, tokenizer: Any, unknown: int | None) -> None:
        self._tokenizer = tokenizer
        self.unknown = unknown
        self._specials = set() if unknown is None else self._special_ids() - {unknown}

    def split(self, sentences: Sequence[Sequence[str]], separator: str) -> list[Pieces]:
        # JSON input can hold half a surrogate pair, which tokenizers refuse.
        sentences = [[_SURROGATES.sub("\ufffd", unit) for unit in units] for units in sentences]
        first_try = self._split(sentences, separator)
        return [
            self._without_specials(self._with_fewer_unknowns(units, pieces, separator))
            for units, pieces in zip(sentences, first_try, strict=True)
        ]

    def split_apart(self, words: Sequence[str], stand_in: int) -> Pieces:
        """Split one sentence so that every word has a piece of its own.

        That is `stand_in` if the tokenizer dropped the word, and a copy of the shared piece if it
        merged the word with the one before.
        """
        [(found, of_words)] = self.split([words], " ")
        ids: list[int] = []
        places = []
        done = 0
        for own in of_words:
            start = max(own.start, done)
            ids += found[done:start]
            first = len(ids)
            ids += found[start : own.stop] or [found[own[-1]] if own else stand_in]
            places.append(range(first, len(ids)))
            done = max(done, own.stop)
        return Pieces(ids, places)

    def random_texts(self, count: int, length: int, random: Random) -> list[str]:
        """Texts that are each of `length` pieces, drawn from the whole vocabulary."""
        ids = sorted({*self._tokenizer.get_vocab().values()} - self._special_ids())
        return [self._tokenizer.decode(random.choices(ids, k=length)) for _ in range(count)]

    def _without_specials(self, pieces: Pieces) -> Pieces:
        """Replace special ids by the unknown one: XLM-RoBERTa gives them for a literal "</s>"."""
        if self.unknown is None or self._specials.isdisjoint(pieces.ids):
            return pieces
        return pieces._replace(ids=[self.unknown if i in self._specials else i for i in pieces.ids])

    def _with_fewer_unknowns(self, units: Sequence[str], pieces: Pieces, separator: str) -> Pieces:
        """Split unknown units again in lower case: bert-base-chinese has no pieces in capitals."""
        if self.unknown not in pieces.ids:
            return pieces
        lowered = [
            unit.lower() if self.unknown in pieces.ids[own.start : own.stop] else unit
            for unit, own in zip(units, pieces.of_units, strict=True)
        ]
        return pieces if lowered == units else self._split([lowered], separator)[0]

    @abstractmethod
    def _split(self, sentences: Sequence[Sequence[str]], separator: str) -> list[Pieces]: ...

    @abstractmethod
    def _special_ids(self) -> set[int]: ...

    @abstractmethod
    def save(self, folder: Path) -> None: ...


class _ByOffsets(Splitter):
    """Tokenises the whole sentence, as in pretraining, and aligns the pieces by their offsets."""

    def _split(self, sentences: Sequence[Sequence[str]], separator: str) -> list[Pieces]:
        # Set at each use, since neither a copy nor a saved tokenizer keeps it.
        self._tokenizer.encode_special_tokens = True
        split = []
        for units in sentences:
            text, offsets = join(units, separator)
            encoding = self._tokenizer.encode(text, add_special_tokens=False)
            split.append(Pieces(encoding.ids, align(offsets, encoding.offsets)))
        return split

    def _special_ids(self) -> set[int]:
        added = self._tokenizer.get_added_tokens_decoder()
        return {index for index, token in added.items() if token.special}

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(self._tokenizer.to_str(), encoding="utf-8")


class _UnitByUnit(Splitter):
    """Tokenises each unit alone, for Python tokenizers (BERTweet, PhoBERT) that give no offsets."""

    needs_transformers = True
    files: dict[str, bytes] | None = None
    """The saved tokenizer. Some save by copying the files that they read, which may be gone."""

    def _split(self, sentences: Sequence[Sequence[str]], separator: str) -> list[Pieces]:
        ids = {
            unit: self._tokenizer.encode(unit, add_special_tokens=False, split_special_tokens=True)
            for unit in {unit for units in sentences for unit in units}
        }
        split = []
        for units in sentences:
            edges = accumulate((len(ids[unit]) for unit in units), initial=0)
            flat = [piece for unit in units for piece in ids[unit]]
            split.append(Pieces(flat, [range(*pair) for pair in pairwise(edges)]))
        return split

    def _special_ids(self) -> set[int]:
        return set(self._tokenizer.all_special_ids)

    def save(self, folder: Path) -> None:
        (folder / _FOLDER).mkdir()
        if self.files is None:
            self._tokenizer.save_pretrained(folder / _FOLDER)
            self.files = _read_files(folder / _FOLDER)
        for name, contents in self.files.items():
            (folder / _FOLDER / name).write_bytes(contents)


def _read_files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def splitter_for(tokenizer: Any) -> Splitter:
    """Wrap a tokenizer of the transformers library."""
    # Copying a tokenizer that has a step written in Python raises a bare Exception.
    with contextlib.suppress(Exception):
        backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        backend.no_truncation()
        backend.no_padding()
        return _ByOffsets(backend, tokenizer.unk_token_id)
    return _UnitByUnit(tokenizer, tokenizer.unk_token_id)


def load_splitter(folder: Path, unknown: int | None) -> Splitter:
    """Load the splitter that `Splitter.save` wrote to `folder`."""
    if (folder / _FOLDER).is_dir():
        from transformers import AutoTokenizer

        options = {"local_files_only": True, "trust_remote_code": False}
        splitter = _UnitByUnit(AutoTokenizer.from_pretrained(folder / _FOLDER, **options), unknown)
        splitter.files = _read_files(folder / _FOLDER)
        return splitter
    return _ByOffsets(Tokenizer.from_str((folder / _FILE).read_text(encoding="utf-8")), unknown)


def special_frame(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The special tokens that go before and after a text, such as [CLS] and [SEP]."""
    bare = tokenizer.encode("a", add_special_tokens=False)
    framed = tokenizer.encode("a")
    start = next(i for i in range(len(framed)) if framed[i : i + len(bare)] == bare)
    return framed[:start], framed[start + len(bare) :]
