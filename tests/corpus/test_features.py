"""The column role `feature`."""

import io
import json

import pytest

from chaincrf.corpus import Entity, Sentence, read
from chaincrf.corpus.write import convert, write
from chaincrf.errors import InputError
from tests.corpus import sample
from tests.corpus.sample import kinds, names, read_text, words

CORPUS = [*sample.ENGLISH, *sample.CHINESE]
WORDS = [[word for word, _, _ in sentence] for sentence in CORPUS]
POS = [tuple((pos,) for _, pos, _ in sentence) for sentence in CORPUS]
RECORDS = [dict(zip(("words", "POS", "tags"), zip(*x, strict=True), strict=True)) for x in CORPUS]
TOKENS = [
    {"sentence": number, "word": word, "pos": pos, "tag": tag}
    for number, sentence in enumerate(CORPUS)
    for word, pos, tag in sentence
]


def features(corpus):
    return [sentence.features for sentence in corpus]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (sample.columns(CORPUS, "{word} {pos} {ner}"), "token=1,feature=2,ner=3"),
        (sample.columns(CORPUS, "{word} {pos} {ner}"), "Token, Feature, NER"),
        (sample.columns(CORPUS, "{word}\t{pos}\t{ner}"), "feature=-2"),
        (sample.table(CORPUS, delimiter=";"), "feature=pos"),
        (sample.columns(CORPUS, "{n}\t{word}\t_\t{pos}\tX\t_\t0\t_\t_\t{ner}"), "feature=upos"),
        (sample.lines_of(RECORDS), "feature=pos"),
        (sample.lines_of(TOKENS), "feature=pos"),
    ],
)
def test_a_feature_is_read_and_is_no_label(tmp_path, text, columns):
    corpus = read_text(tmp_path, text, columns=columns)
    assert (words(corpus), features(corpus)) == (WORDS, POS)
    assert names(corpus) == sample.expected_names(CORPUS)
    assert corpus[0].pos is None
    plain = read_text(tmp_path, text)
    assert (plain[0].features, plain[0].pos) == (None, tuple(x for (x,) in POS[0]))


@pytest.mark.parametrize("gap", ["\t", " "])
@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("", "{word} n_{n} pos_{pos}", "token=1,feature=3,feature=2"),
        ("", "{word} n_{n} pos_{pos} {word}", "token=1,feature=3,feature=2"),
        ("mot place genre\n", "{word} n_{n} pos_{pos}", "token=mot,feature=genre,feature=place"),
        ("word kind place\n", "{word} pos_{pos} n_{n}", "token,feature,feature"),
    ],
)
def test_tokens_and_features_need_no_labels(tmp_path, gap, header, row, columns):
    text = (header + sample.columns(CORPUS, row)).replace(" ", gap)
    corpus = read_text(tmp_path, text, columns=columns)
    assert words(corpus) == WORDS
    assert corpus[0].features[:2] == (("pos_PROPN", "n_1"), ("pos_PROPN", "n_2"))
    assert (corpus[0].entities, corpus[0].pos) == (None, None)


def test_a_padded_title_is_no_token_and_empty_features_get_a_note(tmp_path):
    text = "Weekly report\t\n\n" + sample.columns(CORPUS, "{word}\t{pos}")
    corpus = read_text(tmp_path, text, columns="token,feature")
    assert (words(corpus), list(kinds(corpus))) == (WORDS, ["title"])
    corpus = read_text(tmp_path, "New York\tcity\nis\t\n#\t\nbig\t\n", columns="token,feature")
    assert features(corpus) == [(("city",), ("",), ("",), ("",))]
    assert kinds(corpus)["features"].lines == (2, 3, 4)


def test_a_first_token_that_is_the_word_word_is_no_header(tmp_path):
    text = "word NN\n" + "is VBZ\nout RP\n\n" * 5
    assert words(read_text(tmp_path, text, columns="token,feature"))[0] == ["word", "is", "out"]


@pytest.mark.parametrize(
    "record",
    [
        {"tokens": ["北", "京"], "a": [1, 0.5], "b": [[True, "x"], [False, ""]], "ids": [7, 8]},
        {"text": "北京", "a": [1, 0.5], "b": [[True, "x"], [False, ""]]},
        {
            "text": "北京",
            "spans": [[0, 2, "LOC"]],
            "tokens": [
                {"text": "北", "A": 1, "b": [True, "x"]},
                {"text": "京", "A": 0.5, "b": [False, ""]},
            ],
        },
    ],
)
def test_json_gives_a_value_or_a_list_for_each_token(tmp_path, record):
    corpus = read_text(tmp_path, json.dumps(record), columns="feature=a,feature=b")
    assert features(corpus) == [(("1", "True", "x"), ("0.5", "False", ""))]


def test_characters_that_agree_give_their_word_its_features(tmp_path):
    corpus = read_text(tmp_path, "去 v S\n北 ns B\n京 ns E\n", columns="token,feature,seg")
    assert (words(corpus), features(corpus)) == ([["去", "北京"]], [(("v",), ("ns",))])


ONE = '{"tokens": ["a"], "f": ["x"]}\n'


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (
            "去 v S\n北 a B\n京 b E\n",
            "token,feature,seg",
            "line 2: the characters of the word '北京'",
        ),
        ("a DT O\n", "token=1,feature=3,ner=-1", "both as feature and as ner"),
        ("a DT O\n", "token=1,feature=4", "the columns are 1 to 3"),
        ("a/DT b/NN\nc/DT d/NN\n", "feature=2", "this is tagged with no column for one"),
        (ONE, "feature=f,pos=F", "both as feature and as pos"),
        (ONE + '{"tokens": ["a"]}', "feature=f", "line 2: the record has no list under 'f'"),
        (ONE + '{"tokens": ["a", "b"], "f": ["x"]}', "feature=f", "line 2: .*features for 1"),
        (ONE + '{"tokens": ["a"], "f": [["x", "y"]]}', "feature=f", "line 2: each token has 2"),
        (ONE + '{"tokens": ["a"], "f": [null]}', "feature=f", "line 2: .*None is no feature"),
    ],
)
def test_features_that_do_not_fit_are_refused(tmp_path, text, columns, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text, columns=columns)


@pytest.mark.parametrize("by_character", [False, True])
@pytest.mark.parametrize("format", ["conll", "csv", "tsv", "jsonl", "spans"])
def test_convert_keeps_features_and_says_how_to_read_them(tmp_path, caplog, format, by_character):
    text = sample.columns(sample.CHINESE, "{word}\t={n}\t{pos}\t{ner}")
    corpus = read_text(tmp_path, text, columns="token,feature,feature,ner")
    convert(corpus, tmp_path / "out", format, by_character=by_character and format != "spans")
    columns = caplog.text.split("columns")[-1].strip("='\" \n")
    assert read(tmp_path / "out", columns=columns).sentences == corpus.sentences


@pytest.mark.parametrize("format", ["conllu", "segmented", "tagged", "doccano", "brat", "text"])
def test_other_formats_say_that_features_are_lost(tmp_path, caplog, format):
    corpus = read_text(tmp_path, "Rome NNP B-LOC\n", columns="token,feature,ner")
    convert(corpus, tmp_path / "out", format)
    assert "no place for the features" in caplog.text


def test_the_pieces_of_a_split_token_keep_its_features():
    sentence = Sentence(
        "北京人", ("北京人",), ((0, 3),), (Entity(0, 2, "LOC"),), features=(("n",),)
    )
    stream = io.StringIO()
    write([sentence], stream, "conll")
    assert stream.getvalue() == "北京\tn\tB-LOC\n人\tn\tO\n\n"
    with pytest.raises(InputError, match="sentence 2 has 0 features"):
        write([sentence, Sentence.from_tokens(["a"], [])], stream, "conll")
