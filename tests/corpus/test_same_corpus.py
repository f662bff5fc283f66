"""One corpus, saved in each format and in each way that people save files, reads the same."""

import csv
import gzip
import json

import pytest

from tests.corpus import sample as s
from tests.corpus.sample import CHINESE, ENGLISH, expected_names, names, read_text, words

CONLLU = "{n}\t{word}\t_\t{pos}\t_\t_\t0\troot\t_\tNE={ner}"


def sentence_row(sentence):
    return "\t".join("\x02".join(row[i] for row in sentence) for i in (0, 2)) + "\n"


WITH_TOKENS = {
    "tabs": ("conll", s.columns),
    "spaces": ("conll", lambda x: s.columns(x, "{word} {ner}")),
    "aligned": ("conll", lambda x: s.columns(x, "{word:<10} {pos:<7} {ner}")),
    "aligned by tabs": ("conll", lambda x: s.columns(x, "{word}\t\t{ner}")),
    "wide spaces": ("conll", lambda x: s.columns(x, "{word}\u3000{ner}")),
    "tag first": ("conll", lambda x: s.columns(x, "{ner}\t{word}")),
    "tag in the middle": ("conll", lambda x: s.columns(x, "{n}\t{word}\t{ner}\t-\tann")),
    "conll 2003": (
        "conll",
        lambda x: "-DOCSTART- -X- -X- O\n\n" + s.columns(x, "{word} {pos} B-NP {ner}"),
    ),
    "label studio": ("conll", lambda x: "-DOCSTART- -X- O\n" + s.columns(x, "{word} -X- _ {ner}")),
    "blank breaks": ("conll", lambda x: s.columns(x, gap=" \t\n\t\n\u3000\n")),
    "trailing tabs": ("conll", lambda x: s.columns(x, "{word}\t{ner}\t")),
    "comments": ("conll", lambda x: s.columns(x, before="# sent_id = 1\n# checked\n")),
    "comments, spaces": ("conll", lambda x: s.columns(x, "{word} {ner}", before="# checked\n")),
    "header": ("conll", lambda x: "token\ttag\n" + s.columns(x)),
    "unknown header": ("conll", lambda x: "Wort\tEtikett\n" + s.columns(x)),
    "title": ("conll", lambda x: "My labelled corpus\n\nword\tner\n" + s.columns(x)),
    "numbered, no breaks": ("conll", lambda x: s.columns(x, "{n}\t{word}\t{ner}", gap="")),
    "sentence ids": ("tsv", lambda x: s.columns(x, "{s}\t{word}\t{ner}", gap="")),
    "conllu": ("conllu", lambda x: s.columns(x, CONLLU)),
    "csv": ("csv", s.table),
    "csv, sparse": ("csv", lambda x: s.table(x, sparse=True)),
    "csv, no header": ("csv", lambda x: s.table(x, header=None, sparse=True)),
    "csv, all quoted": ("csv", lambda x: s.table(x, quoting=csv.QUOTE_ALL)),
    "csv, semicolons": ("csv", lambda x: "sep=;\n" + s.table(x, delimiter=";")),
    "csv, title": ("csv", lambda x: "Export,,,\n,,,\n" + s.table(x)),
    "csv, chinese header": ("csv", lambda x: s.table(x, header=("句子编号", "词", "词性", "标签"))),
    "tsv": ("tsv", lambda x: s.table(x, delimiter="\t")),
    "tsv, all quoted": ("tsv", lambda x: s.table(x, delimiter="\t", quoting=csv.QUOTE_ALL)),
    "sentence a row": ("conll", lambda x: "text_a\tlabel\n" + "".join(map(sentence_row, x))),
    "word/TAG": ("tagged", lambda x: s.columns(x, "{word}/{ner}", end=" ")),
    "word_TAG": ("tagged", lambda x: s.columns(x, "{word}_{ner}", end=" ")),
    "jsonl": ("jsonl", lambda x: s.lines_of(s.tagged_records(x))),
    "jsonl, words": ("jsonl", lambda x: s.lines_of(s.tagged_records(x, "words", "ner"))),
    "jsonl, labels": ("jsonl", lambda x: s.lines_of(s.tagged_records(x, "Tokens", "labels"))),
    "json": ("json", lambda x: json.dumps(s.tagged_records(x, "tokens", "tags"), indent=1)),
    "json, wrapped": ("json", lambda x: json.dumps({"data": s.tagged_records(x)}, indent=1)),
}

WITH_TEXT = {
    "doccano": lambda x: s.lines_of({"text": t, "label": e} for t, e in map(s.with_spans, x)),
    "doccano, data": lambda x: s.lines_of({"data": t, "label": e} for t, e in map(s.with_spans, x)),
    "doccano, entities": lambda x: s.lines_of(
        {
            "text": text,
            "relations": [],
            "entities": [
                {"id": 1, "label": y, "start_offset": a, "end_offset": b} for a, b, y in e
            ],
        }
        for text, e in map(s.with_spans, x)
    ),
    "label studio": lambda x: json.dumps(s.label_studio(x), ensure_ascii=False),
    "cluener": lambda x: s.lines_of(s.cluener(x)),
    "spacy": lambda x: json.dumps([[t, {"entities": e}] for t, e in map(s.with_spans, x)]),
}


def ways_to_save(text, sample):
    yield text.encode()
    yield text.encode("utf-8-sig")
    yield text.rstrip("\n").encode()
    yield (text + "\n\n").encode()
    for end in ("\r\n", "\r", "\r\r\n"):
        yield text.replace("\n", end).encode()
    for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        yield text.encode(encoding)
    yield gzip.compress(text.encode())
    if sample is CHINESE:
        yield text.encode("gb18030")
    elif max(text) <= "ÿ":
        yield text.encode("latin-1")


@pytest.mark.parametrize("sample", [ENGLISH, CHINESE], ids=["english", "chinese"])
@pytest.mark.parametrize("form", WITH_TOKENS)
def test_tokens_and_entities_are_the_same(tmp_path, sample, form):
    format, save = WITH_TOKENS[form]
    for data in ways_to_save(save(sample), sample):
        corpus = read_text(tmp_path, data)
        assert words(corpus) == [[word for word, _, _ in x] for x in sample], data
        assert names(corpus) == expected_names(sample)
        assert (corpus.format, corpus.scheme) == (format, "BIO")
        assert corpus.token_count == sum(map(len, sample))
        assert [x.text for x in corpus] == [s.with_spans(x)[0] for x in sample]
        assert corpus[0].pos in (None, tuple(pos for _, pos, _ in sample[0]))
        assert corpus[0].has_words


@pytest.mark.parametrize("sample", [ENGLISH, CHINESE], ids=["english", "chinese"])
@pytest.mark.parametrize("form", WITH_TEXT)
def test_text_and_entities_are_the_same(tmp_path, sample, form):
    for data in ways_to_save(WITH_TEXT[form](sample), sample):
        corpus = read_text(tmp_path, data)
        assert [x.text for x in corpus] == [s.with_spans(x)[0] for x in sample], data
        assert names(corpus) == expected_names(sample)
        assert corpus.tasks == ("ner",)


@pytest.mark.parametrize("sample", [ENGLISH, CHINESE], ids=["english", "chinese"])
@pytest.mark.parametrize(
    "save",
    [
        lambda x: s.columns(x, "{word}\t{pos}"),
        lambda x: s.columns(x, "{word} {pos}", before="# checked\n"),
        lambda x: s.columns(x, "{pos}\t{word}"),
        lambda x: s.columns(x, "{word} {pos} B-NP {ner}"),
        lambda x: s.columns(x, CONLLU),
        lambda x: s.columns(x, "{word}/{pos}"),
        s.table,
        lambda x: "".join("\u3000".join(f"{w}/{p}" for w, p, _ in y) + "\n" for y in x),
        lambda x: s.lines_of({"words": [w[0] for w in y], "pos": [w[1] for w in y]} for y in x),
    ],
)
def test_pos_tags_are_the_same(tmp_path, sample, save):
    corpus = read_text(tmp_path, save(sample))
    assert [list(zip(x.tokens, x.pos, strict=True)) for x in corpus] == [
        [(word, pos) for word, pos, _ in x] for x in sample
    ]


def test_the_extension_has_no_say(tmp_path):
    assert read_text(tmp_path, s.table(ENGLISH), name="corpus.json.gz").format == "csv"
