"""What a whole output file looks like, and how a sentence is fitted into its columns."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from chaincrf.corpus.builders.from_spans import cut_at_entities
from chaincrf.corpus.formats.tags import NO_LABEL
from chaincrf.corpus.notices import NoticeLog
from chaincrf.corpus.sentence import UNKNOWN, Sentence, layers, unknown_tokens
from chaincrf.corpus.spacing import spacing_cells
from chaincrf.errors import InputError
from chaincrf.tags.schemes import Span, TagSet
from chaincrf.text.tokens import Offsets, join, split_characters

Columns = dict[str, Sequence[str]]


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
        return cls(
            ner=max(len(layers(x.entities)) if x.entities is not None else 0 for x in sentences),
            pos=any(x.pos is not None for x in sentences),
            seg=any(map(has_unknown_words, sentences)),
            features=next((len(x.features[0]) for x in sentences if x.features), 0),
            keys=tuple({key: None for x in sentences for key in x.extra}),
            is_gold=all(entity.score is None for x in sentences for entity in x.entities or ()),
        )

    @property
    def roles(self) -> list[str]:
        """The roles of the columns, in their order."""
        features = [f"feature{number + 1}" for number in range(self.features)]
        single = [role for role in ("space", "seg", "pos") if getattr(self, role)]
        return ["token", *features, *single, *ner_roles(self.ner)]


@dataclass
class Output:
    """A file that is being written. `number` is that of the sentence at hand, from 1."""

    layout: Layout
    scheme: str
    log: NoticeLog = field(default_factory=NoticeLog)
    number: int = 0

    def columns(self, sentence: Sentence) -> Columns:
        """The cells of each of the layout's roles."""
        found: Columns = {}
        if self.layout.seg:
            sentence, found["seg"] = _by_character(sentence)
        sentence = self.fitted(sentence)
        count, rows = self.layout.features, sentence.features or [()] * len(sentence.tokens)
        if count and any(len(row) != count for row in rows):
            raise InputError(
                f"sentence {self.number} has {len(rows[0])} features for each token, where the "
                f"file has {count}: give all as many"
            )
        found |= {f"feature{i + 1}": [row[i] for row in rows] for i in range(count)}
        found["token"] = sentence.tokens
        found["space"] = spacing_cells(sentence) if self.layout.space else ()
        found["pos"] = sentence.pos or [NO_LABEL] * len(sentence.tokens)
        found |= self.entity_tags(sentence, self.layout.ner)
        return {role: found[role] for role in self.layout.roles}

    def entity_tags(self, sentence: Sentence, count: int) -> Columns:
        """The tags of `count` layers of entities, the outermost first."""
        length = len(sentence.tokens)
        if sentence.entities is None:
            return dict.fromkeys(ner_roles(count), (NO_LABEL,) * length)
        found = layers(sentence.entities)
        parts = [replace(sentence, entities=x) for x in found] if found[1:] else [sentence]
        spans = [part.spans() for part in parts] + [[]] * count
        pairs = zip(ner_roles(count), spans, strict=False)
        return {role: _tags(layer, length, self.scheme) for role, layer in pairs}

    def fitted(self, sentence: Sentence) -> Sentence:
        """The sentence with each token split where an entity cuts it, so that tags can hold it."""
        if (cut := _cut(sentence)) is not sentence:
            message = "sentences in which a token was split because an entity cuts it"
            self.log.add("cut-token", message, sentence.line)
        return cut


def ner_roles(count: int) -> list[str]:
    return ["ner", *(f"ner{number}" for number in range(2, count + 1))][:count]


def has_unknown_words(sentence: Sentence) -> bool:
    return any(task == "cws" for task, _, _ in sentence.unknown)


def needs_spacing(sentence: Sentence) -> bool:
    """Whether joining the tokens, as a reader does, would give another text."""
    tokens = _cut(sentence).tokens
    is_spelt_out = not sentence.has_words and len("".join(tokens)) == len(tokens)
    if sentence.text.isascii() and not is_spelt_out:
        return sentence.text != " ".join(tokens)
    return sentence.text != join(tokens, unspaced=is_spelt_out or None)[0]


@lru_cache(maxsize=1024)
def _tagset(types: frozenset[str], scheme: str) -> TagSet:
    return TagSet.for_types(types, scheme)


def _tags(spans: list[Span], length: int, scheme: str) -> list[str]:
    tags = _tagset(frozenset(span.type for span in spans), scheme).tags(spans, length)
    return [UNKNOWN if tag[2:] == UNKNOWN else tag for tag in tags]


def _cut(sentence: Sentence) -> Sentence:
    edges = (edge for entity in sentence.entities or () for edge in entity[:2])
    if not any(_is_in_a_token(edge, sentence.offsets) for edge in edges):
        return sentence
    offsets, origins = cut_at_entities(sentence.offsets, sentence.entities or ())
    return _recut(sentence, offsets, origins)


def _is_in_a_token(edge: int, offsets: Offsets) -> bool:
    before = bisect_left(offsets, (edge,))
    return before > 0 and edge < offsets[before - 1][1]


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
