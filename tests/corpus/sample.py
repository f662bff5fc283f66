"""A small model-written, model-labelled corpus, and ways to save it that use no chaincrf code."""

import csv
import io
import json

from chaincrf.corpus import read


def _sentence(words, pos, tags):
    return list(zip(words.split(), pos.split(), tags.split(), strict=True))


ENGLISH = [
    _sentence("Zoë Müller left Köln .", "PROPN PROPN VERB PROPN PUNCT", "B-PER I-PER O B-LOC O"),
    _sentence('# NA , " null "', "SYM PROPN PUNCT PUNCT NOUN PUNCT", "O B-ORG O O O O"),
    _sentence("#bond 007 Q / I met", "X NUM PROPN SYM PRON VERB", "O B-PER B-PER O O O"),
]
CHINESE = [
    _sentence(
        "王小明 在 北京 大学 学习 。", "PROPN ADP PROPN NOUN VERB PUNCT", "B-PER O B-ORG I-ORG O O"
    ),
    _sentence("我们 明天 去 上海 ， 开会", "PRON NOUN VERB PROPN PUNCT VERB", "O O O B-LOC O O"),
    _sentence("他 喜欢 长江 黄河", "PRON VERB PROPN PROPN", "O O B-LOC B-LOC"),
]


def read_text(tmp_path, content, name="corpus", **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(path, **options)


def words(corpus):
    return [list(sentence.tokens) for sentence in corpus]


def names(corpus):
    """Each sentence's entities as (text, type)."""
    return [
        None if x.entities is None else [(x.text[e.start : e.stop], e.type) for e in x.entities]
        for x in corpus
    ]


def kinds(corpus):
    return {notice.kind: notice for notice in corpus.notices}


def with_spans(sentence):
    """The text of a sample sentence, and its entities as [start, end, type]."""
    gap = "" if any(word >= "\u4e00" for word, _, _ in sentence) else " "
    text, spans = "", []
    for word, _, tag in sentence:
        text += gap * bool(text)
        if tag[0] == "B":
            spans.append([len(text), 0, tag[2:]])
        text += word
        if tag != "O":
            spans[-1][1] = len(text)
    return text, spans


def expected_names(sample):
    return [[(text[a:b], x) for a, b, x in spans] for text, spans in map(with_spans, sample)]


def columns(sample, row="{word}\t{ner}", gap="\n", before="", end="\n"):
    return "".join(
        before
        + "".join(
            row.format(n=n, word=word, pos=pos, ner=ner, s=s) + end
            for n, (word, pos, ner) in enumerate(sentence, 1)
        )
        + gap
        for s, sentence in enumerate(sample, 1)
    )


def table(sample, header=("Sentence #", "Word", "POS", "Tag"), sparse=False, **dialect):
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n", **dialect)
    writer.writerows([header] if header else [])
    for number, sentence in enumerate(sample, 1):
        for index, row in enumerate(sentence):
            writer.writerow(["" if sparse and index else f"Sentence: {number}", *row])
    return stream.getvalue()


def lines_of(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def tagged_records(sample, tokens="tokens", tags="ner_tags"):
    return [{tokens: [x[0] for x in s], tags: [x[2] for x in s]} for s in sample]


def label_studio(sample):
    return [
        {
            "id": 1,
            "data": {"text": text},
            "predictions": [],
            "annotations": [
                {
                    "was_cancelled": False,
                    "result": [
                        {
                            "type": "labels",
                            "value": {"start": a, "end": b, "text": text[a:b], "labels": [x]},
                        }
                        for a, b, x in spans
                    ],
                }
            ],
        }
        for text, spans in map(with_spans, sample)
    ]


def cluener(sample):
    records = []
    for text, spans in map(with_spans, sample):
        label = {}
        for a, b, type_ in spans:
            label.setdefault(type_, {}).setdefault(text[a:b], []).append([a, b - 1])
        records.append({"text": text, "label": label})
    return records


def as_keywords(flags):
    """The keywords of `read` for the flags of a corpus."""
    pairs = zip(flags[::2], flags[1::2], strict=True)
    found = {flag[2:].replace("-", "_"): value for flag, value in pairs}
    return found | {name: int(found[name]) for name in found.keys() & {"skip_lines"}}
