"""Raw text stays as it is, and a corpus gives its text without its labels."""

import json

import pytest

from chaincrf.corpus.spec import Spec
from chaincrf.errors import InputError
from chaincrf.tagger.train.unlabelled import as_files, read_unlabelled
from tests.tagger import toy

ZH, EN = toy.sentences("zh", 12), toy.sentences("en", 12)
FOR_TRAINING = [
    Spec(),
    Spec.parse({"format": "conll", "columns": "token=2,ner=3"}),
    Spec.parse({"format": "segmented"}),
]


def read(tmp_path, text, name="raw.txt", reading=FOR_TRAINING[0]):
    (tmp_path / name).write_text(text, "utf-8")
    return read_unlabelled(tmp_path / name, reading)[0].corpus


def by_token(made, item, gap="\n", end="\n\n"):
    pairs = (zip(s.tokens, s.pos, strict=True) for s in made)
    return "".join(gap.join(item.format(*pair) for pair in own) + end for own in pairs)


def by_text(made, row, head=""):
    return head + "".join(row.format(s.text, n) + "\n" for n, s in enumerate(made))


def bmes(word):
    return zip(word, "S" if len(word) == 1 else f"B{'M' * (len(word) - 2)}E", strict=True)


CORPORA = {
    "pos": (EN, by_token(EN, "{}\t{}")),
    "pos after spaces": (ZH, by_token(ZH, "{} {}")),
    "own tags": (EN, by_token(EN, "{}\tclass_{}").replace("class_", "x").replace("xP", "y")),
    "no tags": (EN, by_token(EN, "{}")),
    "csv": (EN, by_token(EN, "{},{}")),
    "tagged": (EN, by_token(EN, "{}/{}", " ", "\n")),
    "tagged Chinese": (ZH, by_token(ZH, "{}_{}", "  ", "\n")),
    "segmented": (ZH, by_token(ZH, "{}", " ", "\n")),
    "bmes": (
        ZH,
        "\n".join("".join(f"{a} {b}\n" for w in s.tokens for a, b in bmes(w)) for s in ZH),
    ),
    "tag lists": (EN, "".join(f"{s.text}\tB-X{' O' * (len(s.tokens) - 1)}\n" for s in EN)),
    "json": (EN, "\n".join(json.dumps({"tokens": s.tokens, "pos": s.pos}) for s in EN)),
}


@pytest.mark.parametrize("form", CORPORA)
def test_a_corpus_gives_its_text_and_words(tmp_path, caplog, form):
    made, text = CORPORA[form]
    for reading in FOR_TRAINING:
        corpus = read(tmp_path, text, reading=reading)
        assert [(s.text, s.tokens) for s in corpus] == [(s.text, s.tokens) for s in made]
    assert f"read as {corpus.format}, for texts such as {made[0].text!r}" in caplog.text


def test_a_corpus_of_numbered_tags_is_not_taken_for_lines(tmp_path):
    text = "Ada\t1\nsings\t0\n\nBob\t1\nhums\t0\n"
    corpus = read(tmp_path, text, reading=Spec.parse({"labels": "O,B-PER"}))
    assert [sentence.text for sentence in corpus] == ["Ada sings", "Bob hums"]


def test_the_options_serve_a_corpus_that_needs_them(tmp_path):
    text = "Ada\tB-PER\tB-PER\nsings\tO\tO\n"
    with pytest.raises(InputError, match="columns 2 and 3 hold much the same tags"):
        read(tmp_path, text)
    corpus = read(tmp_path, text, reading=Spec.parse({"columns": "token,ner,_"}))
    assert [sentence.text for sentence in corpus] == ["Ada sings"]


@pytest.mark.parametrize("made", [ZH, EN], ids=["zh", "en"])
@pytest.mark.parametrize(
    ("name", "row", "head"),
    [
        ("a.txt", "{1}\t{0}", ""),
        ("a.tsv", "{0}\tNEG", ""),
        ("a.txt", "{1},{0},NEG", "id,text,label\n"),
        ("a.csv", '{1};"{0}"', "sep=;\nid;content\n"),
        ("a.csv", '"{0}"', "text\n"),
        ("a.csv", '{1},"{0}"', ""),
        ("a.jsonl", '{{"text": "{0}", "label": "good"}}', ""),
        ("a.jsonl", '{{"id": {1}, "content": "{0}"}}', ""),
        ("a.jsonl", '{{"id": {1}, "text": "{0}"}}', ""),
    ],
)
def test_a_table_of_texts_gives_the_texts(tmp_path, made, name, row, head):
    corpus = read(tmp_path, by_text(made, row, head), name)
    assert [s.text for s in corpus] == [s.text for s in made]


@pytest.mark.parametrize(
    "lines",
    [
        [s.text for s in ZH],
        [s.text for s in EN],
        [f"Well, {x} sings, I hear" for x in "ABCDEFGHIJ"],
        [f"{s.text[:-1]}很高兴_新浪网" for s in ZH],
        [f"{s.text} {s.text}" for s in ZH],
        ["北京天气", "上海 地铁", "火锅", "快递查询"],
        ["床前明月光", "疑是地上霜", "", "举头望明月", "低头思故乡"],
        ["# a heading", "She said", 'a "word" and\ta tab', "text", "[1] A source"],
        ["We keep images, text, and much else", "It rains", '"Go" she said, twice'],
    ],
    ids=range(9),
)
def test_raw_lines_stay_as_they_are(tmp_path, caplog, lines):
    for reading in FOR_TRAINING:
        corpus = read(tmp_path, "\n".join(lines), reading=reading)
        assert [(s.text, s.tokens) for s in corpus] == [(line, ()) for line in lines if line]
    assert not caplog.text


def test_what_is_nearly_a_table_gives_its_lines_or_an_error(tmp_path):
    assert len(read(tmp_path, "1\tAda sings\nno id\n2\tBob too\n")) == 3
    with pytest.raises(InputError, match=r"line 3: .*Put its text in quotes"):
        read(tmp_path, "id,text\n1,Ada sings\n2,Bob sings, too\n")
    with pytest.raises(InputError, match="has no text"):
        read(tmp_path, "\n", "empty.csv")
    with pytest.raises(InputError, match=r"line 1: .*JSON"):
        read(tmp_path, "An export\n" + '{"text": "Ada sings"}\n' * 2)


def test_in_python_a_list_of_texts_stands_for_a_file(tmp_path):
    def texts(given):
        return [[s.text for s in x.corpus] for x in read_unlabelled(as_files(given), Spec())]

    own, path = [s.text for s in ZH], tmp_path / "raw"
    path.write_text("Ada sings")
    assert texts(own) == texts(iter(own)) == texts(ZH) == [own]
    assert texts([str(path), own, ZH]) == [["Ada sings"], own, own]
    assert texts(["and/or", "see a.txt"]) == [["and/or", "see a.txt"]]
    for given, message in (
        ("absent", "Check the path"),
        ([tmp_path / "absent"], "Check the path"),
        ([str(path), "absent"], "Check the path"),
        ([*own, float("nan")], "number 13 is nan"),
        ([["Ada", "sings"]], "Sentence.from_tokens"),
    ):
        with pytest.raises(InputError, match=message):
            texts(given)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("We left, he said.\nIt rained, too.\n", "a.csv"),
        ('{"n": 1, "body": "We left, he said."}\n{"n": 2, "body": "It rained, too."}', "a.jsonl"),
    ],
)
def test_texts_with_no_known_name_stay_whole(tmp_path, text, name):
    assert [x.text for x in read(tmp_path, text, name)] == ["We left, he said.", "It rained, too."]
