"""Checks the texts that a caller passes in memory."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

from chaincrf.corpus.sentence import Sentence
from chaincrf.errors import InputError


def is_table(item: object) -> bool:
    """Whether it is a DataFrame, an Arrow table, or a Hugging Face dataset or its splits."""
    # Asked of the type, since a series has an attribute for each label of its index.
    return hasattr(type(item), "columns") or hasattr(type(item), "column_names")


def list_texts(texts: Any) -> list[Any]:
    """The texts of any iterable, such as an Arrow array or a series, as a list."""
    if type(texts) is list and all(map(isinstance, texts, repeat(str))):
        return texts  # The checks below take as long as tagging a short text.
    if isinstance(texts, str | bytes):
        raise InputError("Give a list of texts, such as tagger.tag([text]), not one string.")
    if is_table(texts) or isinstance(texts, Mapping) or getattr(texts, "ndim", 1) != 1:
        column = "texts.values()" if isinstance(texts, Mapping) else 'texts["text"]'
        raise InputError(
            f"Give one column of texts, such as tagger.tag({column}), not a whole "
            f"{type(texts).__name__}."
        )
    listed = texts.to_pylist() if hasattr(texts, "to_pylist") else list(texts)
    for row, text in enumerate(listed):
        if isinstance(text, str | Sentence | Sequence):
            continue
        if isinstance(text, Mapping) or not isinstance(text, Iterable):
            raise InputError(
                f"A text must be a string or a list of words, and row {row} (counting from 0) is "
                f"{text!r:.80}. Drop the rows with no text, or give them an empty string."
            )
        listed[row] = list(text)  # an array or a series of words
    return listed
