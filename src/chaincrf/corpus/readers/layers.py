"""From tokens and their tags to sentences. Every format that tags tokens ends up here."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.source import Rows, Source
from chaincrf.corpus.readers.tag_spans import read_spans
from chaincrf.corpus.readers.tags import (
    NO_LABEL,
    NUMBER,
    PLACEHOLDERS,
    is_known_pos,
    kind_of,
    share,
    span_parts,
)
from chaincrf.corpus.sentence import Sentence, entities_at
from chaincrf.tags.schemes import Span
from chaincrf.text.tokens import Offsets, align, count_unspaced, is_unspaced, join

_SEGMENT_TYPES = {"", "cws", "seg", "w", "word"}
_POSITIONED = re.compile(r"(.+?)([0-9]{1,3})", re.DOTALL)
_LONG_SENTENCE = 2000
_ENOUGH_TOKENS = 30


def build_sentences(rows: Rows, source: Source) -> list[Sentence]:
    source.token_count += len(rows.tokens)
    if "" in rows.tokens:
        line = rows.lines[rows.tokens.index("")]
        raise source.error(line, "a token is empty. Fill it in or remove it")
    _strip_word_positions(rows, source)
    characters = _are_characters(Counter(rows.tokens))
    layers = _settle_layers(rows, characters, source)
    unlabelled = [None] * len(rows.starts)
    words, names = (
        read_spans(layers[role], role, rows, source) if role in layers else unlabelled
        for role in ("seg", "ner")
    )
    # A few short words prove nothing against a format that says they are words.
    if rows.are_words and "seg" not in layers and len(rows.tokens) < _ENOUGH_TOKENS:
        characters = False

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
        sentence = Sentence(text, tokens, offsets, entities, pos, not spelt, lines[0], lines)
        sentences.append(sentence if cuts is None else _joined_into(cuts, sentence))
        if len(tokens) > _LONG_SENTENCE:
            message = f"sentences of over {_LONG_SENTENCE} tokens, where breaks may be missing"
            source.log.add("long-sentence", message, lines[0])
    return sentences


def _joined_into(words: list[Span], sentence: Sentence) -> Sentence:
    """A sentence of characters as one of words, each with the POS tag of its first character."""
    words = [word for word in words if "".join(sentence.tokens[word.start : word.stop]).strip()]
    offsets = tuple(place[:2] for place in entities_at(words, sentence.offsets))
    return replace(
        sentence,
        tokens=tuple(sentence.text[start:stop] for start, stop in offsets),
        offsets=offsets,
        pos=sentence.pos and tuple(sentence.pos[word.start] for word in words),
        has_words=True,
        token_lines=[sentence.token_lines[word.start] for word in words],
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


def _are_characters(vocabulary: Counter[str]) -> bool:
    """Whether the tokens are single characters, a few stray ones and foreign words aside."""
    lengths = Counter[int]()
    for token, count in vocabulary.items():
        lengths[min(2, count_unspaced(token))] += count
    if not lengths[1] and not lengths[2]:
        return vocabulary.total() >= _ENOUGH_TOKENS and all(len(x) == 1 for x in vocabulary)
    return lengths[1] > 100 * lengths[2]


def _is_spelt_out(tokens: Sequence[str]) -> bool:
    single = sum(len(token) == 1 for token in tokens)
    return single == len(tokens) or (2 * single >= len(tokens) and is_unspaced("".join(tokens)))


def _strip_word_positions(rows: Rows, source: Source) -> None:
    """The Weibo corpus follows each character with its place in an automatically cut word."""
    previous = -1
    characters = []
    for token in rows.tokens:
        match = _POSITIONED.fullmatch(token)
        if not match or int(match[2]) not in (0, previous + 1):
            return
        characters.append(match[1])
        previous = int(match[2])
    if len(characters) > 1 and any(map(count_unspaced, characters)):
        rows.tokens = characters
        source.log.add("positions", "the digit after each character, its place in a word, was cut")


def _settle_layers(rows: Rows, characters: bool, source: Source) -> dict[str, list[str]]:
    """The layers ner, seg and pos, with integers named and the `tag` layer told apart."""
    layers: dict[str, list[str]] = {}
    for role, tags in rows.layers.items():
        tags = _name_integers(tags, rows, source)
        counts = Counter(tags)
        kind = kind_of(counts)
        if "" in counts:
            row = tags.index("")
            raise source.error(rows.lines[row], f"{quote(rows.tokens[row])} has no tag. Add one")
        if kind == "blank":
            continue
        if role == "tag":
            role = _role_of(counts, kind, characters)
        if role == "pos" and kind == "span" and all(len(x) > 2 for x in counts if x != NO_LABEL):
            # B-NN, E-NN: the prefixes cut the words, and the types are their tags.
            layers.setdefault("seg", tags)
            plain = {x: span_parts(x) for x in counts}
            tags = [part[1] if (part := plain[tag]) else tag for tag in tags]
        if role in layers and role != "seg":
            raise source.error(None, f"two layers hold {role} tags. Choose one with --columns")
        layers[role] = tags
    return layers


def _role_of(counts: Counter[str], kind: str, characters: bool) -> str:
    if kind != "span":
        return "ner" if kind == "io" else "pos"
    if counts.keys() & {"O", "o"}:
        return "ner"
    types = Counter[str]()
    for tag, count in counts.items():
        if part := span_parts(tag):
            types[part[1]] += count
    if len(types) == 1 and next(iter(types)).lower() in _SEGMENT_TYPES:
        return "seg"
    return "pos" if characters and share(types, is_known_pos) >= 0.7 else "ner"


def _name_integers(tags: list[str], rows: Rows, source: Source) -> list[str]:
    distinct = set(tags) - PLACEHOLDERS
    if not distinct or not all(map(NUMBER.fullmatch, distinct)):
        return tags
    if source.options.labels is None:
        raise source.error(
            rows.lines[0],
            "the tags are integers. Give their names in order with --labels, as in "
            "--labels O,B-PER,I-PER",
        )
    names = dict(enumerate(source.options.labels))
    named = {tag: names.get(int(tag.partition(".")[0])) for tag in distinct}
    for row, tag in enumerate(tags):
        if named.get(tag, tag) is None:
            raise source.error(
                rows.lines[row],
                f"the tag {tag} has no name: --labels names 0 to {len(names) - 1}. Give every name",
            )
    return [named.get(tag) or tag for tag in tags]
