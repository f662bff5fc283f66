"""What a whole output file looks like, and how a sentence is fitted into its columns."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from chaincrf.corpus.builders.from_spans import cut_at_entities
from chaincrf.corpus.formats.tags import NO_LABEL
from chaincrf.corpus.notices import NoticeLog
from chaincrf.corpus.sentence import UNKNOWN, Sentence, layers, spans_at, unknown_tokens
from chaincrf.corpus.spacing import spacing_cells
from chaincrf.errors import InputError
from chaincrf.tags.schemes import Span, TagSet
from chaincrf.text.tokens import Offsets, joined_text, split_characters


@dataclass(frozen=True)
class Layout:
    """The columns of a file."""

    ner: int = 0  # one for each layer of nested entities
    pos: bool = False
    seg: bool = False  # a character a row, with BMES tags for the words
    features: int = 0
    space: bool = False
    keys: tuple[str, ...] = ()  # of `Sentence.extra`
    is_gold: bool = False  # whether the entities are no model's predictions

    @classmethod
    def of(cls, sentences: Sequence[Sentence]) -> "Layout":
        labelled = [entities for x in sentences if (entities := x.entities) is not None]
        return cls(
            ner=max(map(len, map(layers, filter(None, labelled))), default=int(bool(labelled))),
            pos=any(x.pos is not None for x in sentences),
            seg=any(has_unknown_words(x) for x in sentences if x.unknown),
            features=next((len(x.features[0]) for x in sentences if x.features), 0),
            keys=tuple({key: None for x in sentences for key in x.extra}),
            is_gold=all(entity.score is None for entities in labelled for entity in entities),
        )

    @cached_property
    def roles(self) -> list[str]:
        """The roles of the columns, in their order."""
        features = [f"feature{number + 1}" for number in range(self.features)]
        single = [role for role in ("space", "seg", "pos") if getattr(self, role)]
        entities = [f"ner{number + 1}" if number else "ner" for number in range(self.ner)]
        return ["token", *features, *single, *entities]


@dataclass
class Output:
    """A file that is being written. `number` is that of the sentence at hand, from 1."""

    layout: Layout
    scheme: str
    log: NoticeLog = field(default_factory=NoticeLog)
    number: int = 0

    def columns(self, sentence: Sentence) -> list[Sequence[str]]:
        """The cells of each of the layout's roles."""
        layout, seg = self.layout, None
        if layout.seg:
            sentence, seg = _by_character(sentence)
        sentence = self.fitted(sentence)
        found: list[Sequence[str]] = [sentence.tokens]
        if layout.features:
            rows = sentence.features or [()] * len(sentence.tokens)
            if any(len(row) != layout.features for row in rows):
                raise InputError(
                    f"sentence {self.number} has {len(rows[0])} features for each token, where the "
                    f"file has {layout.features}: give all as many"
                )
            found += ([row[i] for row in rows] for i in range(layout.features))
        if layout.space:
            found.append(spacing_cells(sentence))
        if seg is not None:
            found.append(seg)
        if layout.pos:
            found.append(sentence.pos or [NO_LABEL] * len(sentence.tokens))
        return found + self.entity_tags(sentence, layout.ner)

    def entity_tags(self, sentence: Sentence, count: int) -> list[Sequence[str]]:
        """The tags of `count` layers of entities, the outermost first."""
        length = len(sentence.tokens)
        if not sentence.entities:
            return [[NO_LABEL if sentence.entities is None else "O"] * length] * count
        found = (layers(sentence.entities) + [()] * count)[:count]
        return [_tags(spans_at(layer, sentence.offsets), length, self.scheme) for layer in found]

    def fitted(self, sentence: Sentence) -> Sentence:
        """The sentence with each token split where an entity cuts it, so that tags can hold it."""
        if (cut := _cut(sentence)) is not sentence:
            message = "sentences in which a token was split because an entity cuts it"
            self.log.add("cut-token", message, sentence.line)
        return cut


def has_unknown_words(sentence: Sentence) -> bool:
    return any(task == "cws" for task, _, _ in sentence.unknown)


def needs_spacing(sentence: Sentence) -> bool:
    """Whether joining the tokens, as a reader does, would give another text."""
    tokens = _cut(sentence).tokens
    is_spelt_out = not sentence.has_words and len("".join(tokens)) == len(tokens)
    return sentence.text != joined_text(tokens, unspaced=is_spelt_out or None)


def _tags(spans: list[Span], length: int, scheme: str) -> list[str]:
    tags, before = ["O"] * length, None
    for start, stop, type_ in spans:
        tags[start:stop] = _span_tags(stop - start, type_, scheme, follows=before == (start, type_))
        before = stop, type_
    return tags


@lru_cache(maxsize=4096)
def _span_tags(length: int, type_: str, scheme: str, *, follows: bool) -> list[str]:
    """The tags of one span. IOB1 spells it differently if it `follows` one of the same type."""
    if type_ == UNKNOWN:
        return [UNKNOWN] * length
    spans = [(0, 1, type_), (1, length + 1, type_)]
    return TagSet.for_types([type_], scheme).tags(spans if follows else spans[1:], length + 1)[1:]


def _cut(sentence: Sentence) -> Sentence:
    for entity in (entities := sentence.entities or ()):
        for edge in entity[:2]:
            before = bisect_left(sentence.offsets, (edge,))
            if before and edge < sentence.offsets[before - 1][1]:
                return _recut(sentence, *cut_at_entities(sentence.offsets, entities))
    return sentence


def _recut(sentence: Sentence, offsets: Offsets, origins: list[int]) -> Sentence:
    """The sentence in smaller tokens, each with the POS tag and features of the one it is from."""
    return replace(
        sentence,
        tokens=tuple(sentence.text[start:stop] for start, stop in offsets),
        offsets=offsets,
        pos=sentence.pos and tuple(sentence.pos[index] for index in origins),
        features=sentence.features and tuple(sentence.features[index] for index in origins),
    )


def _by_character(sentence: Sentence) -> tuple[Sentence, list[str]]:
    """The sentence split into characters, and the BMES tags that mark its words."""
    offsets: list[tuple[int, int]] = []
    words, origins = [], []
    blanks = unknown_tokens(sentence, "cws")
    for index, (start, stop) in enumerate(sentence.offsets):
        inside = [(start + a, start + b) for a, b in split_characters(sentence.text[start:stop])]
        if inside:
            type_ = UNKNOWN if index in blanks else ""
            words.append(Span(len(offsets), len(offsets) + len(inside), type_))
            offsets += inside
            origins += [index] * len(inside)
    spelt = _recut(sentence, tuple(offsets), origins)
    known = sentence.has_words
    return spelt, _tags(words, len(offsets), "BMES") if known else [NO_LABEL] * len(offsets)
