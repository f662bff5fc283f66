"""What is written reads back, and no bytes crash the reader."""

import io
import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaincrf.corpus import Corpus, Sentence, read
from chaincrf.corpus.check import describe
from chaincrf.corpus.formats.table import FORMATS
from chaincrf.corpus.write import convert, write
from chaincrf.corpus.writers.layout import Layout
from chaincrf.errors import InputError
from tests.corpus.sample import CHINESE, ENGLISH, names, read_text, words
from tests.corpus.test_same_corpus import WITH_TEXT, WITH_TOKENS

AWKWARD = re.split(
    " ",
    '# #tag " "" \' \'= , ; | / // _ - = =1+1 @x [ ] { NA null 007 1.0 O I B-PER word tag '
    "<b> \u2028x x\x85 a\xa0b é e\u0301 😀 北京 中 。",
)
TOKENS = st.sampled_from(AWKWARD) | st.text(
    st.characters(categories=["L", "M", "N", "P", "S"]), min_size=1, max_size=4
)
TYPES = st.sampled_from(["PER", "work-of-art", "人名", "B", "PER.NOM"])
# Like any real file, each starts with something that shows its shape.
FIRST = Sentence.from_tokens(
    ["Ann", "Lee", "saw", "the", "old", "city", "of", "Rome", "in", "May", "last", "year"],
    [(0, 2, "PER"), (7, 8, "LOC")],
    ["PROPN", "PROPN", "VERB", "DET", "ADJ", "NOUN", "ADP", "PROPN", "ADP", "NOUN", "ADJ", "NOUN"],
)


@st.composite
def sentences(draw):
    tokens = draw(st.lists(TOKENS, min_size=1, max_size=6))
    cuts = sorted(draw(st.sets(st.integers(0, len(tokens)))))
    spans = [(a, b, draw(TYPES)) for a, b in pairwise(cuts) if draw(st.booleans())]
    pos = [draw(st.sampled_from(["NOUN", "VERB", "X"])) for _ in tokens]
    return Sentence.from_tokens(tokens, spans, pos)


CORPORA = st.lists(sentences(), max_size=3).map(lambda rest: [FIRST, *rest])
SCHEMES = st.sampled_from(["BIO", "IOB1", "BIOES", "BILOU", "BMES"])


def written(corpus, format, **options):
    stream = io.StringIO()
    write(corpus, stream, format, **options)
    return stream.getvalue()


@pytest.mark.parametrize("format", ["conll", "conllu", "csv", "tsv", "jsonl", "json", "spans"])
@given(CORPORA, SCHEMES)
def test_tokens_and_both_layers_read_back(tmp_path, format, corpus, scheme):
    found = read_text(tmp_path, written(corpus, format, scheme=scheme))
    assert [(x.tokens, x.spans(), x.pos) for x in found] == [
        (x.tokens, x.spans(), x.pos) for x in corpus
    ]


GUARDED = st.text("'=+-@ \"a,;", min_size=1, max_size=4).filter(str.strip)


@pytest.mark.parametrize("format", ["csv", "tsv"])
@given(st.lists(st.lists(st.tuples(GUARDED, GUARDED.map(str.strip)), min_size=1, max_size=3)))
def test_cells_that_a_spreadsheet_would_run_read_back(tmp_path, format, rest):
    corpus = [
        FIRST,
        *(Sentence.from_tokens([x for x, _ in s], [], [x for _, x in s]) for s in rest),
    ]
    found = read_text(tmp_path, written(corpus, format))
    assert [(x.tokens, x.pos) for x in found] == [(x.tokens, x.pos) for x in corpus]


@given(CORPORA, st.booleans())
def test_tagged_text_reads_back(tmp_path, corpus, pos):
    found = read_text(tmp_path, written(corpus, "tagged", layout=Layout(ner=True, pos=pos)))
    assert words(found) == words(corpus)
    assert [x.pos if pos else x.spans() for x in found] == [
        x.pos if pos else x.spans() for x in corpus
    ]


@given(CORPORA)
def test_segmented_text_reads_back(tmp_path, corpus):
    found = read_text(tmp_path, written(corpus, "segmented"), format="segmented")
    assert words(found) == words(corpus)


@given(
    st.lists(st.lists(st.text("我们北京大学a1。", min_size=1, max_size=3), min_size=1), max_size=3)
)
def test_words_read_back_from_their_characters(tmp_path, rest):
    corpus = [Sentence.from_tokens(x) for x in [["我们", "爱", "天安门"], *rest]]
    found = read_text(tmp_path, written(corpus, "conll", layout=Layout(False, False, seg=True)))
    assert words(found) == words(corpus)


def trimmed(corpus):
    return [[(text.strip(), type_) for text, type_ in x] for x in names(corpus)]


@given(CORPORA)
def test_text_with_spans_reads_back(tmp_path, corpus):
    convert(Corpus(tuple(corpus)), tmp_path / "doc.ann")
    for found in (read(tmp_path / "doc.txt"), read_text(tmp_path, written(corpus, "doccano"))):
        assert [x.text for x in found] == [x.text for x in corpus]
        assert names(found) == trimmed(corpus)


def read_or_refuse(tmp_path, data, format=None):
    """The corpus, whose parts agree with each other, or None."""
    try:
        corpus = read_text(tmp_path, data, format=format)
    except InputError:
        return None
    for sentence in corpus:
        assert sentence.tokens == tuple(sentence.text[a:b] for a, b in sentence.offsets)
        assert all(sentence.tokens)
        assert sentence.pos is None or len(sentence.pos) == len(sentence.tokens)
        edges = [edge for entity in sentence.entities or () for edge in entity[:2]]
        assert edges == sorted(edges) and all(0 <= x <= len(sentence.text) for x in edges)
    json.dumps(describe(corpus), ensure_ascii=False).encode()
    written(corpus, "conll", layout=Layout.of(corpus))
    return corpus


def some_are_read(check, *strategies):
    """Run `check`, which says whether its input was read, and fail if all were refused."""
    outcomes = []

    @given(st.tuples(*strategies))
    def run(arguments):
        outcomes.append(check(*arguments))

    run()
    assert any(outcomes)


PIECES = st.sampled_from(
    [
        *AWKWARD,
        *"\n\n\n\t\t  \r\u3000\ufeff",
        "\n\n",
        "\tO\n",
        " B-X\n",
        "/n ",
        "]nt",
        "1\t",
        "-DOCSTART-",
        "E",
        "S",
    ]
)


def test_any_bytes_give_their_own_text_or_a_clear_error(tmp_path):
    def check(data, format):
        corpus = read_or_refuse(tmp_path, data, format)
        if corpus and isinstance(data, str) and corpus.encoding == "utf-8":
            assert set("".join(x.text for x in corpus)) <= {*data, " ", "\n"}
        return corpus

    texts = st.lists(PIECES, max_size=25).map("".join)
    some_are_read(check, st.binary(max_size=60) | texts, st.none() | st.sampled_from(list(FORMATS)))


FILES = [
    save(sample).encode()
    for save in [*(save for _, save in WITH_TOKENS.values()), *WITH_TEXT.values()]
    for sample in (ENGLISH, CHINESE)
]


def test_a_damaged_file_gives_a_corpus_or_a_clear_error(tmp_path):
    def check(data, edits):
        whole = read_text(tmp_path, data)
        for at, length, piece in edits:
            at = at * len(data) // 1000
            data = data[:at] + piece.encode() + data[at + length :]
        corpus = read_or_refuse(tmp_path, data)
        return edits and corpus and set(corpus) & set(whole)

    edit = st.tuples(st.integers(0, 999), st.integers(0, 9), PIECES)
    some_are_read(check, st.sampled_from(FILES), st.lists(edit, max_size=4))


@given(st.lists(PIECES, max_size=9).map("".join))
def test_damage_at_the_end_is_named_there_or_leaves_the_rest_as_it_is(tmp_path, damage):
    good = written([FIRST] * 40, "conll")
    try:
        assert read_text(tmp_path, good + damage)[:40] == (FIRST,) * 40
    except InputError as error:
        assert int(re.search(r"line (\d+)", str(error))[1]) > good.count("\n")


KEYS = st.sampled_from(
    re.split(
        " ", "text tokens data label labels entities ner pos annotations result value start end"
    )
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 4)
    | st.floats()
    | st.sampled_from(["", " ", "O", "B-X", "a b"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


def test_any_json_gives_its_own_text_or_a_clear_error(tmp_path):
    def check(body, rest):
        corpus = read_or_refuse(tmp_path, json.dumps(body | rest))
        if corpus and body and not rest.keys() & {"text", "tokens", "data"}:
            assert [x.text for x in corpus] == ["a b"]
        return corpus

    bodies = st.sampled_from([{}, {"text": "a b"}, {"tokens": ["a", "b"]}])
    some_are_read(check, bodies, st.dictionaries(KEYS, VALUES, max_size=3))
