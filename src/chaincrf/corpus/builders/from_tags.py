"""Building sentences from tokens and their tags."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, repeat
from sys import intern

from chaincrf.corpus.builders.peoples_daily import with_names
from chaincrf.corpus.builders.tag_spans import Spans, TagColumn
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats import tags as spelling
from chaincrf.corpus.formats.parsed import NO_EXTRA, Rows
from chaincrf.corpus.formats.tags import NO_LABEL, PLACEHOLDERS, share, span_parts
from chaincrf.corpus.formats.words import are_characters, are_clauses, vocabulary_of
from chaincrf.corpus.notices import quote
from chaincrf.corpus.sentence import Sentence, defer, entities_at, in_order, stretches
from chaincrf.corpus.spacing import spaced_text
from chaincrf.corpus.spec import OTHER_SCHEMES, Spec
from chaincrf.errors import argument
from chaincrf.text.tokens import align, count_unspaced, is_unspaced, join

_LONG_SENTENCE = 2000


def sentences_from_tags(rows: Rows, spec: Spec, source: Source) -> list[Sentence]:
    if "" in rows.tokens:
        line = rows.lines[rows.tokens.index("")]
        raise source.error(line, "a token is empty. Fill it in or remove it")
    if spec.strip:
        pattern = re.compile(spec.strip)
        stripped = {token: pattern.sub("", token) or token for token in set(rows.tokens)}
        rows.tokens = list(map(stripped.__getitem__, rows.tokens))
    segs, ners, poses = (_labelled(role, rows, spec, source) for role in ("seg", "ner", "pos"))
    pos = [_pos_tags(rows, column, are_cut=bool(segs)) for column in poses]
    seg = [TagColumn(rows.tags[x], rows.counts(x), "seg", rows, source) for x in segs[:1]]
    ner = [TagColumn(rows.tags[x], rows.counts(x), "ner", rows, source) for x in ners]
    for layer in range(max(map(len, rows.inner_tags), default=0) if ner else 0):
        cells = (row[layer] if layer < len(row) else "" for row in rows.inner_tags)
        tags = ["O" if tag in PLACEHOLDERS else tag for tag in cells]
        ner.append(TagColumn(tags, Counter(tags), "ner", rows, source))
    cuts = seg[0].spans(spelling.best_scheme(seg[0].counts)) if seg else repeat(None)
    names = _all_layers([x.spans(spec.scheme or "BIO", strict=spec.strict) for x in ner])

    vocabulary = vocabulary_of(rows.tokens)
    are_words = not seg and (rows.are_words or (bool(pos) and len(rows.tokens) > 99))
    characters = are_characters(vocabulary, said_to_be_words=are_words)
    # In a file of Chinese characters, even a foreign sentence is not known to be in words.
    has_words = not (characters and share(vocabulary, count_unspaced) > 0.5)
    has_words = has_words and (spec.format == "segmented" or not are_clauses(vocabulary, source))

    # Where spaces part the tokens in the file, none starts with one, so each can be found again.
    defers = spec.format in ("segmented", "tagged") and not (
        seg or ner or rows.compounds or characters
    )
    sentences = []
    is_partial = ner and ner[0].unknown_tags
    for (start, stop), words, spans in zip(rows.bounds(), cuts, names, strict=False):
        tokens, lines = tuple(rows.tokens[start:stop]), rows.lines[start:stop]
        spelt = characters and _is_spelt_out(tokens)
        text = rows.texts.get(start)
        offsets = None if text is None else align(text, tokens)
        if text is None or offsets is None:
            if text is not None:
                message = "sentences whose text is not their tokens, which were kept"
                source.log.add("text", message, lines[0])
            if rows.spacing:
                text, offsets = spaced_text(tokens, rows.spacing[start:stop])
            elif defers:
                text, offsets = "", ()
            else:
                text, offsets = join(tokens, unspaced=spelt or None)
        entities = None if spans is None else entities_at(spans, offsets)
        if entities and (len(ner) > 1 or spec.scheme in OTHER_SCHEMES):
            entities = in_order(entities)
        sentence = Sentence(
            text,
            tokens,
            offsets,
            entities,
            _pos_of(pos, start, tokens, source, lines[0]) if pos else None,
            has_words and not spelt and start not in rows.raw,
            lines[0],
            lines,
            stretches("ner", ner[0].unknown_rows(start, stop), offsets) if is_partial else (),
            tuple(rows.features[start:stop]) if rows.features else None,
            rows.extras.get(start, NO_EXTRA),
        )
        if words is not None:
            sentence = _joined_into(words, seg[0].unknown_rows(start, stop), sentence, source)
        elif rows.compounds and not ner:
            sentence = with_names(sentence, rows.compounds.get(start, []), source)
        sentences.append(defer(sentence, "text", "offsets") if defers else sentence)
        if len(tokens) > _LONG_SENTENCE:
            message = f"sentences of over {_LONG_SENTENCE} tokens, where breaks may be missing"
            source.log.add("long-sentence", message, lines[0])
    return sentences


def _labelled(role: str, rows: Rows, spec: Spec, source: Source) -> list[str]:
    """The columns of this role that hold more than placeholders."""
    columns = [x for x in spec.named(role) if not PLACEHOLDERS.issuperset(rows.counts(x))]
    for column in columns:
        tags, counts = rows.tags[column], rows.counts(column)
        if "" in counts and (role != "ner" or counts[""] <= counts["O"]):
            row = tags.index("")
            raise source.error(rows.lines[row], f"{quote(rows.tokens[row])} has no tag. Add one")
    return columns


def _all_layers(layers: list[Spans]) -> Spans:
    if len(layers) < 2:
        return layers[0] if layers else repeat(None)
    known = ([x for x in spans if x is not None] for spans in zip(*layers, strict=True))
    return (list(chain(*spans)) if spans else None for spans in known)


def _pos_tags(rows: Rows, column: str, *, are_cut: bool) -> list[str]:
    """The POS tags, without the letters by which tags such as B-NN and E-NN cut words."""
    tags, counts = rows.tags[column], rows.counts(column)
    if not are_cut or not spelling.are_joint_tags(counts):
        return tags
    plain = {tag: part[1] if (part := span_parts(tag)) else tag for tag in counts}
    return list(map(plain.__getitem__, tags))


def _pos_of(
    columns: list[list[str]], start: int, tokens: Sequence[str], source: Source, line: int
) -> tuple[str, ...] | None:
    """A sentence's POS tags, from the first column that has them all."""
    for column in columns:
        tags = tuple(column[start : start + len(tokens)])
        if NO_LABEL not in tags or all(tokens[i] == x for i, x in enumerate(tags) if x == NO_LABEL):
            return tags
    source.log.add("unlabelled", "sentences that lack POS tags, left out of that layer", line)
    return None


def _joined_into(
    words: list[tuple[int, int, str]], blanks: list[int], sentence: Sentence, source: Source
) -> Sentence:
    """A sentence of characters as one of words, each with the POS tag of its first character.

    Each character of `blanks`, whose tag is unknown, stays a token of its own.
    """
    text, places, features = sentence.text, sentence.offsets, sentence.features
    if blanks:
        words = sorted([*words, *((row, row + 1, "") for row in blanks)])
    if any(map(str.isspace, sentence.tokens)):
        words = [word for word in words if "".join(sentence.tokens[word[0] : word[1]]).strip()]
    offsets = tuple([(places[start][0], places[stop - 1][1]) for start, stop, _ in words])
    tokens = tuple([intern(text[start:stop]) for start, stop in offsets])
    firsts = [word[0] for word in words]
    if features:
        for (start, stop, _), token in zip(words, tokens, strict=True):
            if len(set(features[start:stop])) > 1:
                raise source.error(
                    sentence.token_lines[start],
                    f"the characters of the word {quote(token)} differ in their features, but a "
                    f"word has one value of each. In {argument('columns')}, leave out the features "
                    "or the tags that join characters into words",
                )
    uncut = (index for index, row in enumerate(firsts) if row in blanks)
    return replace(
        sentence,
        tokens=tokens,
        offsets=offsets,
        pos=sentence.pos and tuple(map(sentence.pos.__getitem__, firsts)),
        has_words=True,
        token_lines=list(map(sentence.token_lines.__getitem__, firsts)),
        unknown=(stretches("cws", uncut, offsets) if blanks else ()) + sentence.unknown,
        features=features and tuple(map(features.__getitem__, firsts)),
    )


def _is_spelt_out(tokens: Sequence[str]) -> bool:
    text = "".join(tokens)
    if len(text) == len(tokens):
        return True
    return 2 * list(map(len, tokens)).count(1) >= len(tokens) and is_unspaced(text)
