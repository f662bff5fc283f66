"""Feature columns: values that come with each token, as further input for a model."""

from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Number
from typing import Any

from chaincrf.corpus.notices import quote
from chaincrf.errors import InputError

Features = tuple[tuple[str, ...], ...]


def checked_features(rows: Any, tokens: Sequence[str]) -> Features:
    """Check `rows`, which has one value or a list for each token, and turn them into strings."""
    if isinstance(rows, str | Mapping | Set) or not isinstance(rows, Iterable):
        raise InputError(f"features must have a list of values for each word, not {quote(rows)}")
    found = tuple(map(_values, rows))
    if len(found) != len(tokens):
        raise InputError(f"{len(tokens)} tokens but features for {len(found)}: {quote(tokens)}")
    for token, values in zip(tokens, found, strict=True):
        if not values:
            raise InputError(f"{quote(token)} has no features. For none at all, pass None")
        if len(values) != len(found[0]):
            raise InputError(
                f"every word needs as many features, but {quote(tokens[0])} has {len(found[0])} "
                f"and {quote(token)} has {len(values)}"
            )
    return found


def _values(row: Any) -> tuple[str, ...]:
    row = _plain(row)
    is_list = isinstance(row, Iterable) and not isinstance(row, str | bytes | Mapping | Set)
    values = [_plain(value) for value in row] if is_list else [row]
    for value in values:
        if not isinstance(value, str | Number):
            raise InputError(
                f"{quote(value)} is no feature. Give each word a list of strings, numbers or bools"
            )
    return tuple(map(str, values))


def _plain(value: Any) -> Any:
    """An array as a list, and an array's scalar as a Python value."""
    return value.tolist() if hasattr(value, "tolist") else value
