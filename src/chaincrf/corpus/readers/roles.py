"""Which column holds what: from the `columns` option, from a header, or from the values."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.columns import (
    LAYERS,
    is_header,
    plain_name,
    refuse_labels_as_features,
    role_of_name,
)
from chaincrf.corpus.readers.source import Source
from chaincrf.corpus.readers.tags import (
    NEARLY_ALL,
    UPOS,
    count_known,
    is_bare,
    is_chunks,
    is_known_pos,
    is_mostly_marks,
    is_plainly_tags,
    kind_of,
    share,
    span_parts,
)
from chaincrf.errors import argument
from chaincrf.text.tokens import count_unspaced


def find_column(column: str, names: Sequence[str], width: int, source: Source) -> int:
    if re.fullmatch("-?[0-9]{1,9}", column) and 1 <= abs(int(column)) <= width:
        return int(column) - 1 if int(column) > 0 else width + int(column)
    for index, name in enumerate(names):
        if name == column or plain_name(name) == (plain_name(column) or None):
            return index
    known = f" ({', '.join(map(quote, names[:12]))})" if names else ""
    raise source.error(
        None,
        f"{argument('columns')} asks for column {column!r}, but the columns are 1 to "
        f"{width}{known}",
    )


def assign_roles(
    columns: Sequence[list[str]], names: Sequence[str], has_breaks: bool, source: Source
) -> dict[str, int]:
    """{role: column}, always with `token`. If the user names a label column, none is guessed."""
    asked = source.options.columns
    roles = {role: find_column(x, names, len(columns), source) for role, x in asked.items()}
    refuse_labels_as_features(roles)
    guess_labels = not roles.keys() & set(LAYERS)
    _add_named(roles, names if is_header(names) or source.options.features else (), guess_labels)
    named = set(roles.values())
    counts = {i: Counter(column) for i, column in enumerate(columns) if i not in named}
    kinds = {i: kind_of(count) for i, count in counts.items()}

    def take(role: str, index: int) -> None:
        roles[role] = index
        del kinds[index]

    if "token" not in roles and "text" in roles:
        roles["token"] = roles["text"]
    if not has_breaks and "sentence" not in roles:
        for role, test in (("sentence", _names_sentences), ("index", _counts_tokens)):
            found = next((i for i in kinds if kinds[i] != "span" and test(columns[i])), None)
            if found is not None and len(kinds) > ("token" not in roles):
                take(role, found)
    if "token" not in roles:
        take("token", _token_column(counts, kinds, columns, source))
    if guess_labels:
        for role, index in _label_columns(counts, kinds, roles, names, source).items():
            take(role, index)
    if "token" not in asked:
        _refuse_whole_sentences(columns[roles["token"]], source)
    if not asked and len(columns) > 2 and (kinds or set(roles.values()) - named):
        used = ",".join(f"{role}={i + 1}" for role, i in roles.items() if role != "index")
        unused = f"; not used: {', '.join(str(i + 1) for i in kinds)}" if kinds else ""
        source.log.add("columns", f"read as {argument('columns', used)}{unused}")
    return roles


def _add_named(roles: dict[str, int], names: Sequence[str], with_labels: bool) -> None:
    found: dict[str | None, list[int]] = {}
    for index, name in enumerate(names):
        if index not in roles.values():
            found.setdefault(role_of_name(name), []).append(index)
    for role, indices in found.items():
        # The header cannot choose between two entity columns: their values or the user must.
        if role is None or role == "tag" or (role == "ner" and len(indices) > 1):
            continue
        if with_labels or role not in LAYERS:
            roles.setdefault(role, min(indices, key=lambda i: plain_name(names[i]) != "upos"))


def _names_sentences(column: list[str]) -> bool:
    """Whether a column holds sentence ids such as `Sentence: 7`, on all rows or the first."""
    runs = [value for value, _ in groupby(filter(None, column))]
    numbered = share(Counter(runs), lambda value: re.search("[0-9]", value)) >= NEARLY_ALL
    unique = len(set(runs)) >= NEARLY_ALL * len(runs)
    return bool(column[0]) and numbered and unique and len(runs) <= 0.75 * len(column)


def _counts_tokens(column: list[str]) -> bool:
    """Whether a column's numbers go up by one, and start again with each sentence."""
    if column[0] not in ("0", "1") or len(column) < 2:
        return False
    steps = (
        b == column[0] or (a.isdecimal() and b == str(int(a[:9]) + 1)) for a, b in pairwise(column)
    )
    return sum(steps) >= NEARLY_ALL * (len(column) - 1) and len(set(column)) > 1


def _token_column(
    counts: dict[int, Counter[str]],
    kinds: dict[int, str],
    columns: Sequence[list[str]],
    source: Source,
) -> int:
    if not kinds:
        raise source.error(
            None,
            "no column is left for the tokens. Name them, as in "
            f"{argument('columns', 'token=1,ner=3')}",
        )
    words = [i for i in kinds if kinds[i] == "text"]
    # Ids of sentences and documents stay the same from row to row, or share a stem; words do not.
    words = [i for i in words if not _names_sentences(columns[i])] or words
    if not words:
        first = next((i for i in kinds if kinds[i] != "number" or is_mostly_marks(counts[i])), -1)
        if 0 <= first < max(kinds) and is_mostly_marks(counts[first]):
            return first  # of two columns of question marks, the first is the tokens
        # Single letters, or words such as `NA`, can look like tags. Take the least tag-like column.
        rank = {"span": 1, "number": 1, "blank": 3, "unknown": 4}
        return min(kinds, key=lambda i: rank.get(kinds[i], 0) + 2 * is_plainly_tags(counts[i]))
    most = max(len(counts[i]) for i in words)
    return next(i for i in words if 2 * len(counts[i]) > most)


def _label_columns(
    counts: dict[int, Counter[str]],
    kinds: dict[int, str],
    roles: dict[str, int],
    names: Sequence[str],
    source: Source,
) -> dict[str, int]:
    found: dict[str, int] = {}
    every, counts = counts, {i: count_known(count) for i, count in counts.items()}
    spans = [i for i in kinds if kinds[i] == "span"]
    bare = [i for i in spans if share(counts[i], _cuts_words) > NEARLY_ALL]
    spans = [i for i in kinds if kinds[i] in ("span", "io") and i not in bare]
    if "seg" not in roles and bare:
        found["seg" if spans or "ner" in roles else "tag"] = _only(bare, "seg", source)
    if "ner" not in roles and spans:
        spans = [i for i in spans if not is_chunks(counts[i])] or spans
        spans = [i for i in spans if set(counts[i]) != {"O"}] or spans[-1:]
        joint = [i for i in spans if _are_cut_pos(counts[i])]
        if len(joint) == 1 < len(spans) and "pos" not in roles:
            found["pos"] = spans.pop(spans.index(joint[0]))
        found["tag"] = _only(spans, "ner", source)
    pos = [i for i in kinds if kinds[i] == "pos"]
    if pos and "pos" not in roles | found:
        found["pos"] = max(pos, key=lambda i: share(counts[i], UPOS.__contains__) > 0.9)
    if not (roles | found).keys() & set(LAYERS):
        rest = [i for i in kinds if kinds[i] != "blank"]
        headed = [i for i in rest if names and role_of_name(names[i]) == "tag"]
        # Text that is still to be tagged has features, often more than were named, and no labels.
        rest = headed or ([] if source.options.features and not source.options.labels else rest)
        if len(rest) == 1 and _has_few_values(every[rest[0]], kinds[rest[0]]):
            found["tag"] = rest[0]
            if kinds[rest[0]] not in ("number", "unknown") and not names:
                source.log.add("columns", f"column {rest[0] + 1} was taken for the tags")
        elif rest and source.options.labels and kinds[rest[-1]] == "number":
            found["tag"] = rest[-1]
        elif rest:
            raise source.error(
                None,
                "no column holds tags that can be told by their look. Name the columns, as in "
                f"{argument('columns', 'token=1,ner=3')} or token=1,pos=2, or pass "
                f"{argument('format', 'segmented')} for running text",
            )
    return found


def _cuts_words(tag: str) -> bool:
    return is_bare(tag) and tag not in "Oo"


def _are_cut_pos(counts: Counter[str]) -> bool:
    return share(counts, lambda tag: (part := span_parts(tag)) and is_known_pos(part[1])) > 0.7


def _has_few_values(counts: Counter[str], kind: str) -> bool:
    few_rows = counts.total() < 50 and all(
        x.isascii() and " " not in x for x in count_known(counts)
    )
    return kind == "number" or few_rows or 3 * len(counts) <= min(counts.total(), 3000)


def _only(candidates: list[int], role: str, source: Source) -> int:
    if len(candidates) > 1:
        numbers = " and ".join(str(index + 1) for index in candidates)
        raise source.error(
            None,
            f"columns {numbers} all hold span tags. Choose one, as in "
            f"{argument('columns', f'{role}={candidates[0] + 1}')}; or, if they are gold and "
            "predicted, run chaincrf score",
        )
    return candidates[0]


def _refuse_whole_sentences(tokens: list[str], source: Source) -> None:
    long = [x for x in tokens[:1000] if x.count(" ") >= 3 or count_unspaced(x) > 10]
    if 2 * len(long) > len(tokens[:1000]):
        raise source.error(
            None,
            f"the rows hold whole sentences, such as {quote(long[0])}, but not a tag for each "
            "token. Give one token a row, or JSON with spans; if these are tokens, say so with "
            f"{argument('columns', 'token=N')}",
        )
