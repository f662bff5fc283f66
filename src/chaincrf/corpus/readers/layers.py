"""Building sentences from tokens and their tags, for every format that tags tokens."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.source import Rows, Source
from chaincrf.corpus.readers.tag_spans import read_spans
from chaincrf.corpus.readers.tags import (
    NEARLY_ALL,
    NO_LABEL,
    NUMBER,
    PLACEHOLDERS,
    count_known,
    is_bare,
    is_known_pos,
    kind_of,
    share,
    span_parts,
)
from chaincrf.corpus.readers.words import are_characters, are_clauses
from chaincrf.corpus.sentence import QUESTION_MARKS, UNKNOWN, Sentence, entities_at, stretches
from chaincrf.errors import argument
from chaincrf.tags.schemes import Span
from chaincrf.text.tokens import Offsets, align, count_unspaced, is_unspaced, join

TASK_ROLES = {"ner": "ner", "pos": "pos", "cws": "seg"}
_SEGMENT_TYPES = {"", "cws", "seg", "w", "word"}
_NAME_TYPES = re.compile("per(son)?|loc(ation)?|org(ani[sz]ation)?|misc|gpe", re.IGNORECASE)
_PKU_NAMES = {"nr", "ns", "nt", "nz"}
_POSITIONED = re.compile(r"(.+?)([0-9]{1,3})", re.DOTALL)
_LANGUAGE = re.compile(r"(?:[a-z]{2,3}(?:-[a-z]+){0,2}|simple):(.+)", re.DOTALL)
_LONG_SENTENCE = 2000


def build_sentences(rows: Rows, source: Source) -> list[Sentence]:
    source.token_count += len(rows.tokens)
    if "" in rows.tokens:
        line = rows.lines[rows.tokens.index("")]
        raise source.error(line, "a token is empty. Fill it in or remove it")
    _strip_affixes(rows, source)
    vocabulary = Counter(rows.tokens)
    characters = are_characters(vocabulary, said_to_be_words=False)
    layers = _settle_layers(rows, characters, source)
    unlabelled = [None] * len(rows.starts)
    words, names = (
        read_spans(layers[role], role, rows, source) if role in layers else unlabelled
        for role in ("seg", "ner")
    )
    if "seg" not in layers and (rows.are_words or ("pos" in layers and vocabulary.total() > 99)):
        characters = are_characters(vocabulary, said_to_be_words=True)
    # In a file of Chinese characters, even a foreign sentence is not known to be in words.
    spelt_out = characters and share(vocabulary, count_unspaced) > 0.5
    has_words = not spelt_out and not are_clauses(vocabulary, source)

    partial = [x for x in ("seg", "ner") if not set(layers.get(x, ())).isdisjoint(QUESTION_MARKS)]
    sentences = []
    shared: dict[tuple[int, int], tuple[int, int]] = {}  # offsets repeat, and take much memory
    for (start, stop), cuts, spans in zip(rows.bounds(), words, names, strict=True):
        tokens, lines = tuple(rows.tokens[start:stop]), rows.lines[start:stop]
        spelt = characters and _is_spelt_out(tokens)
        text, offsets = _place(tokens, rows.texts.get(start), spelt, source, lines[0])
        offsets = tuple(map(shared.setdefault, offsets, offsets))
        entities = None if spans is None else entities_at(spans, offsets)
        tags = layers["pos"][start:stop] if "pos" in layers else None
        pos = None if tags is None else _pos_of(tags, tokens, source, lines[0])
        known = has_words and not spelt
        blanks = {role: _unknown_rows(layers[role][start:stop]) for role in partial}
        unknown = stretches("ner", blanks.get("ner", ()), offsets)
        features = tuple(rows.features[start:stop]) or None
        sentence = Sentence(
            text, tokens, offsets, entities, pos, known, lines[0], lines, unknown, features
        )
        if cuts is not None:
            sentence = _joined_into(cuts, blanks.get("seg", ()), sentence, source)
        sentences.append(sentence)
        if len(tokens) > _LONG_SENTENCE:
            message = f"sentences of over {_LONG_SENTENCE} tokens, where breaks may be missing"
            source.log.add("long-sentence", message, lines[0])
    return sentences


def _unknown_rows(tags: Sequence[str]) -> list[int]:
    return [row for row, tag in enumerate(tags) if tag in QUESTION_MARKS]


def _joined_into(
    words: list[Span], blanks: Sequence[int], sentence: Sentence, source: Source
) -> Sentence:
    """A sentence of characters as one of words, each with the POS tag of its first character.

    Each character of `blanks`, whose tag is unknown, stays a token of its own.
    """
    blank_rows = set(blanks)
    words = sorted([*words, *(Span(row, row + 1, "") for row in blanks)])
    words = [word for word in words if "".join(sentence.tokens[word.start : word.stop]).strip()]
    offsets = tuple(place[:2] for place in entities_at(words, sentence.offsets))
    tokens = tuple(sentence.text[start:stop] for start, stop in offsets)
    features = sentence.features
    for word, token in zip(words, tokens, strict=True):
        if features and len(set(features[word.start : word.stop])) > 1:
            raise source.error(
                sentence.token_lines[word.start],
                f"the characters of the word {quote(token)} differ in their features, but a word "
                f"has one value of each. In {argument('columns')}, leave out the features or the "
                "tags that join characters into words",
            )
    uncut = (index for index, word in enumerate(words) if word.start in blank_rows)
    return replace(
        sentence,
        tokens=tokens,
        offsets=offsets,
        pos=sentence.pos and tuple(sentence.pos[word.start] for word in words),
        has_words=True,
        token_lines=[sentence.token_lines[word.start] for word in words],
        unknown=stretches("cws", uncut, offsets) + sentence.unknown,
        features=features and tuple(features[word.start] for word in words),
    )


def _place(
    tokens: Sequence[str], text: str | None, spelt: bool, source: Source, line: int
) -> tuple[str, Offsets]:
    if text is not None:
        if (offsets := align(text, tokens)) is not None:
            return text, offsets
        source.log.add("text", "sentences whose text is not their tokens, which were kept", line)
    return join(tokens, unspaced=True if spelt else None)


def _pos_of(
    tags: list[str], tokens: Sequence[str], source: Source, line: int
) -> tuple[str, ...] | None:
    if NO_LABEL in tags and any(x == NO_LABEL != y for x, y in zip(tags, tokens, strict=True)):
        source.log.add("unlabelled", "sentences that lack POS tags, left out of that layer", line)
        return None
    return tuple(tags)


def _is_spelt_out(tokens: Sequence[str]) -> bool:
    single = sum(len(token) == 1 for token in tokens)
    return single == len(tokens) or (2 * single >= len(tokens) and is_unspaced("".join(tokens)))


def _strip_affixes(rows: Rows, source: Source) -> None:
    """Remove WikiANN's language before each token, and Weibo's position digit after it."""
    for affix, what in (
        (_LANGUAGE, "the language before each token"),
        (_POSITIONED, "the digit after each character, its place in a word,"),
    ):
        if not any(map(affix.fullmatch, rows.tokens[:20])):
            continue
        matches = [affix.fullmatch(token) for token in rows.tokens]
        fitting = [match is not None for match in matches]
        if affix is _POSITIONED and any(map(count_unspaced, rows.tokens)):
            places = [int(match[2]) if match else -2 for match in matches]
            fitting = [b in (0, a + 1) for a, b in pairwise([-1, *places])]
        elif affix is _POSITIONED:
            continue
        if len(fitting) > 1 and sum(fitting) >= NEARLY_ALL * len(fitting):
            rows.tokens = [m[1] if m else x for m, x in zip(matches, rows.tokens, strict=True)]
            source.log.add("positions", f"{what} was cut")
            for line in (line for line, fits in zip(rows.lines, fitting, strict=True) if not fits):
                source.log.add("exception", f"tokens where {what} is missing or odd", line)


def _settle_layers(rows: Rows, characters: bool, source: Source) -> dict[str, list[str]]:
    """The tags by layer: ner, seg or pos. Names integer tags, and decides what `tag` holds."""
    layers: dict[str, list[str]] = {}
    for role, tags in rows.layers.items():
        tags = _name_integers(tags, rows, source)
        counts, kind = count_known(tags), kind_of(Counter(tags))
        if counts[""] > counts["O"] and role != "seg" and _has_gaps(counts, kind):
            role = "ner"
            source.log.add("tags", "empty cells among the entity tags were read as O")
            tags = [tag or "O" for tag in tags]
            counts = count_known(tags)
            kind = kind_of(counts)
        if "" in counts:
            row = tags.index("")
            raise source.error(rows.lines[row], f"{quote(rows.tokens[row])} has no tag. Add one")
        if kind == "blank":
            continue
        if kind == "unknown" and role == "tag":
            if len(source.options.tasks) != 1:
                message = f"every tag is ?, so the layer needs a name in {argument('columns')}"
                source.log.add("tags", f"{message} and was not read")
                continue
            role = TASK_ROLES[source.options.tasks[0]]
        was_guessed = role == "tag" or (role == "pos" and not source.options.columns)
        if was_guessed and counts.total() < len(tags) and share(counts, _is_name) > NEARLY_ALL:
            role = "ner"
        if role == "tag":
            role = _role_of(counts, kind, characters)
        if (
            role == "pos"
            and was_guessed
            and kind not in ("span", "unknown")
            and len(rows.layers) == 1
        ):
            role = _role_of_plain_labels(tags, counts, source)
        if role == "pos" and kind == "span" and share(counts, is_bare) < 1 - NEARLY_ALL:
            # B-NN, E-NN: the prefixes cut the words, and the types are their tags.
            layers.setdefault("seg", tags)
            plain = {x: span_parts(x) for x in counts}
            tags = [part[1] if (part := plain.get(tag)) else tag for tag in tags]
        if role == "ner" and (untyped := {x for x in counts if _type_is_unknown(x)}):
            source.log.add("tags", "tags of an unknown type, such as B-?, were read as ?")
            tags = [UNKNOWN if tag in untyped else tag for tag in tags]
        if role in layers and role != "seg":
            raise source.error(
                None, f"two layers hold {role} tags. Choose one with {argument('columns')}"
            )
        layers[role] = tags
    return layers


def _is_name(tag: str) -> bool:
    """Whether a tag has a usual entity type. Partly labelled entities may have no O to go by."""
    _, type_ = span_parts(tag) or ("", tag)
    return bool(_NAME_TYPES.fullmatch(type_)) or (type_ != tag and type_.lower() in _PKU_NAMES)


def _type_is_unknown(tag: str) -> bool:
    return (part := span_parts(tag)) is not None and part[1] in QUESTION_MARKS


def _has_gaps(counts: Counter[str], kind: str) -> bool:
    """Whether empty cells are those outside the entities, and not tags that were forgotten."""
    typed = kind == "span" and share(counts, is_bare) < 0.1
    plain = kind != "blank" and share(counts, is_known_pos) < 0.05
    return typed or (plain and counts[""] > 0.3 * counts.total())


def _role_of_plain_labels(tags: list[str], counts: Counter[str], source: Source) -> str:
    """The layer of labels with no O: pos, or ner for fields such as those of an address."""
    if share(counts, is_known_pos) >= 0.7:
        return "pos"
    if "ner" in source.options.tasks and "pos" not in source.options.tasks:
        return "ner"
    if 5 * sum(a == b and a in counts for a, b in pairwise(tags)) > counts.total():
        source.log.add(
            "tags",
            "the labels were taken for POS tags, though they often run over several tokens. To "
            "read each run as an entity, ask for the task ner, or pass "
            f"{argument('columns', 'ner=-1')}",
        )
    return "pos"


def _role_of(counts: Counter[str], kind: str, characters: bool) -> str:
    if kind != "span":
        return "ner" if kind == "io" else "pos"
    # Even where entities are dense, more than one token in a hundred is outside them.
    if 100 * (counts["O"] + counts["o"]) > counts.total():
        return "ner"
    types = Counter[str]()
    for tag, count in counts.items():
        if part := span_parts(tag):
            types[part[1]] += count
    if share(types, lambda type_: type_.lower() in _SEGMENT_TYPES) > NEARLY_ALL:
        return "seg"
    return "pos" if characters and share(count_known(types), is_known_pos) >= 0.7 else "ner"


def _name_integers(tags: list[str], rows: Rows, source: Source) -> list[str]:
    distinct = set(tags).difference(PLACEHOLDERS, QUESTION_MARKS)
    if not distinct or not all(map(NUMBER.fullmatch, distinct)):
        return tags
    if source.options.labels is None:
        raise source.error(
            rows.lines[0],
            f"the tags are integers. Give their names in order with {argument('labels')}, as in "
            f"{argument('labels', 'O,B-PER,I-PER')}",
        )
    names = dict(enumerate(source.options.labels))
    named = {tag: names.get(int(tag.partition(".")[0])) for tag in distinct}
    for row, tag in enumerate(tags):
        if named.get(tag, tag) is None:
            raise source.error(
                rows.lines[row],
                f"the tag {tag} has no name: {argument('labels')} names 0 to {len(names) - 1}. "
                "Give every name",
            )
    return [named.get(tag) or tag for tag in tags]
