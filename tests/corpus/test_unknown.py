"""The tag `?`: reading, writing and scoring."""

import io
import itertools
import json
import random
import re

import pytest

from chaincrf.corpus import Sentence, read
from chaincrf.corpus.check import describe
from chaincrf.corpus.scoring.report import render_report
from chaincrf.corpus.scoring.scores import score
from chaincrf.corpus.write import convert, write
from chaincrf.errors import InputError
from tests.corpus import sample
from tests.corpus.sample import kinds, names, read_text, words


def unknown(corpus):
    return [[(task, x.text[start:stop]) for task, start, stop in x.unknown] for x in corpus]


def rows(*sentences):
    """A table, from the columns of each sentence."""
    tables = (zip(*map(str.split, columns), strict=True) for columns in sentences)
    return "".join("".join("\t".join(row) + "\n" for row in table) + "\n" for table in tables)


def lines(corpus, item):
    return "".join(" ".join(item.format(*token) for token in x) + "\n" for x in corpus)


LAYOUTS = {
    "conll": lambda x: sample.columns(x, "{word} {pos} {ner}"),
    "tags first": lambda x: sample.columns(x, "{ner}\t{pos}\t{word}"),
    "csv": sample.table,
    "tsv with no header": lambda x: sample.table(x, header=None, delimiter="\t"),
    "conllu": lambda x: sample.columns(x, "{n}\t{word}\t_\t{pos}\t_\t_\t0\t_\t_\tNE={ner}"),
    "conllu, bare": lambda x: sample.columns(x, "{n}\t{word}\t_\t{pos}\t_\t_\t0\t_\t_\t{ner}"),
    "jsonl": lambda x: sample.lines_of(
        dict(zip(("tokens", "pos", "tags"), zip(*s, strict=True), strict=True)) for s in x
    ),
    "word|POS|tag": lambda x: lines(x, "{0}|{1}|{2}"),
    "word/tag": lambda x: lines(x, "{0}/{2}"),
    "word_tag": lambda x: lines(x, "{0}_{2}"),
    "a sentence a row": lambda x: "".join(
        f"{lines([s], '{0}').strip()}\t{lines([s], '{2}')}" for s in x
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("mark", "hidden"), [("?", 0.2), ("?", 0.9), ("？", 0.9)])
def test_any_share_of_unknown_tags_is_read_in_every_format(tmp_path, layout, mark, hidden):
    chance = random.Random(0).random
    asking = [("?", "PUNCT", "O")] * 4 + [("Rome", "PROPN", "B-LOC")]
    corpus = [
        [(word, *(mark if chance() < hidden else tag for tag in tags)) for word, *tags in sentence]
        for sentence in [sample.ENGLISH[0], asking, *sample.CHINESE] * 8
    ]
    found = read_text(tmp_path, LAYOUTS[layout](corpus))
    assert words(found) == [[token[0] for token in sentence] for sentence in corpus]
    assert not kinds(found).keys() & {"illegal-move", "tags", "title", "look-alike"}
    assert (found[0].pos is None) == (layout in ("word/tag", "word_tag", "a sentence a row"))
    for sentence, given in zip(found, corpus, strict=True):
        types = ["O"] * len(given)
        for start, stop, type_ in sentence.spans():
            types[start:stop] = [type_] * (stop - start)
        assert types == [tag[2:] or "O" for _, _, tag in given]
        expected = []
        for task, column in (("ner", 2), ("pos", 1))[: 1 + bool(sentence.pos)]:
            pairs = zip(given, sentence.offsets, strict=True)
            for is_unknown, run in itertools.groupby(pairs, lambda x, i=column: x[0][i] == mark):
                places = [place for _, place in run]
                expected += [(task, places[0][0], places[-1][1])] * is_unknown
        assert sentence.unknown == tuple(expected)
        assert sentence.pos in (None, tuple(token[1].replace("？", "?") for token in given))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("tags", "scheme", "entities"),
    [
        ("B-X ? ? I-X O", "BIO", ["a", "d"]),
        ("? I-X I-X ? ?", "BIO", ["b c"]),
        ("B-X ? E-X O S-X", "BIOES", ["a", "c", "e"]),
        ("? I-X ? S-X ?", "BIOES", ["b", "d"]),
        ("? M-X E-X B-X ?", "BMES", ["b c", "d"]),
        ("I-X O I-X ? B-X", "IOB1", ["a", "c", "e"]),
    ],
)
def test_any_tag_may_stand_next_to_an_unknown_one(tmp_path, tags, scheme, entities, strict):
    corpus = read_text(tmp_path, rows(["a b c d e", tags]), columns="token,ner", strict=strict)
    assert (corpus.scheme, corpus.notices) == (scheme, ())
    assert names(corpus) == [[(text, "X") for text in entities]]


def test_an_illegal_move_at_the_known_edge_still_counts(tmp_path):
    text = rows(["a b c d e f", "O I-X ? B-Y B-X ?"])
    corpus = read_text(tmp_path, text, columns="token,ner", scheme="BIOES", strict=True)
    assert names(corpus) == [[("e", "X")]]
    assert kinds(corpus)["illegal-move"].lines == (2, 5)


@pytest.mark.parametrize(
    ("tokens", "tags", "entity"),
    [
        ("Ann Lee went home", "B-PER I-PER ? ?", ("Ann Lee", "PER")),
        ("Ann Lee went home", "PER PER ? ?", ("Ann Lee", "PER")),
        ("Ann Lee went home", "DRUG DRUG O ?", ("Ann Lee", "DRUG")),
        ("Ann Lee went home", "B-PER O B-? I-?", ("Ann", "PER")),
        ("王 明 来 了", "B-NR E-NR ? ?", ("王明", "NR")),
        ("? ? ? I", "? ? ? B-PER", ("I", "PER")),
        ("? ? ? I", "O O ? B-PER", ("I", "PER")),
        ("? ? 7 ?", "O ? B-N O", ("7", "N")),
    ],
)
def test_a_few_known_tags_tell_the_layer(tmp_path, tokens, tags, entity):
    corpus = read_text(tmp_path, rows([tokens, tags]))
    assert (words(corpus), names(corpus)) == ([tokens.split()], [[entity]])
    assert corpus[0].unknown[0][0] == "ner"


def test_a_first_word_among_question_marks_is_no_title(tmp_path):
    corpus = read_text(tmp_path, rows(["1 ? ? ? ?", "CD . . . ."]))
    assert (words(corpus), corpus[0].pos) == ([[*"1????"]], ("CD", *"...."))


def test_integer_tags_may_be_unknown(tmp_path):
    record = {"tokens": ["Ann", "went", "home"], "ner_tags": [1, "?", 0]}
    corpus = read_text(tmp_path, json.dumps(record), labels="O,B-PER")
    assert (names(corpus), unknown(corpus)) == ([[("Ann", "PER")]], [[("ner", "went")]])


def test_labelling_may_start_below_the_lines_that_tell_the_format(tmp_path):
    corpus = [[("we", "", "?"), ("left", "", "?")]] * 2100 + sample.ENGLISH[:1]
    (tmp_path / "seq.in").write_text(lines(corpus, "{0}"), "utf-8")
    (tmp_path / "seq.out").write_text(lines(corpus, "{2}"), "utf-8")
    texts = [sample.columns(corpus, "{word} {ner}"), LAYOUTS["a sentence a row"](corpus)]
    for found in (read(tmp_path), *(read_text(tmp_path, text) for text in texts)):
        assert names(found)[-2:] == [[], [("Zoë Müller", "PER"), ("Köln", "LOC")]]
        assert unknown(found)[-2:] == [[("ner", "we left")], []]


def test_a_column_of_nothing_but_unknown_tags_needs_a_name(tmp_path):
    text = rows(["Ann went home", "? ? ?"])
    assert "every tag is ?" in kinds(read_text(tmp_path, text))["tags"].message
    for role in ("ner", "pos"):
        corpus = read_text(tmp_path, text, columns=f"token,{role}")
        assert unknown(corpus) == [[(role, "Ann went home")]]


def test_a_sentence_of_placeholders_stays_unlabelled(tmp_path):
    corpus = read_text(tmp_path, rows(["Ann went", "B-PER ?"], ["Bo left", "_ _"]))
    assert names(corpus) == [[("Ann", "PER")], None]


def test_punctuation_may_be_tagged_with_itself(tmp_path):
    own = ["Who , me ?", "WP , PRP ?"]
    assert unknown(read_text(tmp_path, rows(own))) == [[]]
    corpus = read_text(tmp_path, rows(own, ["Me too ？", "PRP ? ？"]))
    assert unknown(corpus) == [[], [("pos", "too")]]
    assert corpus[1].pos == ("PRP", "?", "？")
    assert describe(corpus)["labels"]["pos"]["?"] == 1
    corpus = read_text(tmp_path, rows(["Who ?", "WP ."], ["Me too ?", "PRP ? ?"]))
    assert unknown(corpus) == [[], [("pos", "too ?")]]


def test_characters_of_unknown_place_are_tokens_of_their_own(tmp_path):
    text = rows(["我 们 去 北 京 大 学 吗 ？", "B E S B ? ？ E S ?", "O O O B-ORG ? ? ? O O"])
    corpus = read_text(tmp_path, text)
    assert words(corpus) == [["我们", "去", "北", "京", "大", "学", "吗", "？"]]
    assert unknown(corpus) == [[("cws", "京大"), ("cws", "？"), ("ner", "京大学")]]
    assert "illegal-move" not in kinds(corpus)


def test_joint_tags_may_lack_the_word_or_only_its_pos(tmp_path):
    corpus = read_text(tmp_path, rows(["我 们 去 北 京 ？", "B-PN E-PN S-VV B-? E-? ?"]))
    assert (words(corpus), corpus[0].pos) == ([["我们", "去", "北京", "？"]], ("PN", "VV", *"??"))
    assert unknown(corpus) == [[("cws", "？"), ("pos", "北京？")]]


def test_a_word_of_unknown_pos_may_be_a_name_in_the_peoples_daily(tmp_path):
    corpus = read_text(tmp_path, "[中央/n 电台/?]nt 在/p 北京/? 和/c 上海/ns\n")
    assert names(corpus) == [[("中央电台", "nt"), ("上海", "ns")]]
    assert unknown(corpus) == [[("ner", "北京"), ("pos", "电台"), ("pos", "北京")]]


def test_a_span_of_the_type_covers_what_no_entity_does(tmp_path):
    spans = [[0, 3, "?"], [4, 20, "?"], [8, 12, "LOC"]]
    corpus = read_text(tmp_path, json.dumps({"text": "Ann saw Rome at dawn.", "label": spans}))
    assert names(corpus) == [[("Rome", "LOC")]]
    assert unknown(corpus) == [[("ner", "Ann saw"), ("ner", "at dawn")]]


PARTIAL = Sentence.from_tokens(
    ["Ann", "Lee", "saw", "Rome", "?"],
    [(0, 1, "PER"), (1, 3, "?"), (3, 4, "LOC")],
    ["PROPN", "?", "VERB", "?", "PUNCT"],
)


@pytest.mark.parametrize("scheme", ["BIO", "IOB1", "BIOES"])
@pytest.mark.parametrize("format", ["conll", "conllu", "csv", "tsv", "json", "jsonl", "spans"])
def test_writers_keep_unknown_tags(tmp_path, format, scheme):
    stream = io.StringIO()
    assert write([PARTIAL], stream, format, scheme=scheme) == []
    assert list(read_text(tmp_path, stream.getvalue())) == [PARTIAL]


@pytest.mark.parametrize("format", ["tagged", "doccano", "brat"])
def test_formats_of_one_layer_keep_its_unknown_tags(tmp_path, format):
    corpus = read_text(tmp_path, rows(["Ann Lee saw Rome", "B-PER ? ? O"]))
    convert(corpus, tmp_path / "out.ann", format)
    path = (tmp_path / "out.ann").rename(tmp_path / ("out.ann" if format == "brat" else "out"))
    assert (names(read(path)), unknown(read(path))) == ([[("Ann", "PER")]], [[("ner", "Lee saw")]])


def test_unknown_word_boundaries_are_kept_or_reported_lost(tmp_path):
    corpus = read_text(tmp_path, rows(["我 们 去 北 京 大 学", "B E S B ? ? E"]))
    for format in ("conll", "csv", "jsonl"):
        convert(corpus, tmp_path / "out", format)
        assert read(tmp_path / "out").sentences == corpus.sentences
    for format in ("segmented", "conllu", "spans"):
        (notice,) = write(corpus, io.StringIO(), format)
        assert "unknown word boundaries" in notice.message


def counts(scores):
    return scores["gold"], scores["predicted"], scores["correct"]


def test_entities_in_or_next_to_an_unknown_stretch_are_not_scored(tmp_path):
    tokens = "a b c d e f g h i j"
    gold = read_text(tmp_path, rows([tokens, "B-X O B-OPEN ? ? ? O O B-X O"]))
    guess = read_text(tmp_path, rows([tokens, "B-X O B-NEAR O B-IN O B-NEAR O O B-X"]))
    scores = score(gold, guess, ["ner"], relaxed=True)
    for found in (scores["ner"], *scores["ner"]["relaxed"].values()):
        assert counts(found) == (2, 2, 1)
    assert (list(scores["ner"]["types"]), scores["ner"]["unknown"]) == (["X"], 3)
    page = render_report(gold, guess, scores, transitions={}, title="")
    assert not re.search("OPEN|NEAR|IN<", page)
    assert "1 of 1 wrong" in page
    assert "1 of 1 different" in page
    assert "unknown: 3 tokens" in page


def test_only_the_tokens_of_unknown_pos_are_not_scored():
    guess = Sentence.from_tokens(PARTIAL.tokens, pos=["PROPN", "X", "NOUN", "?", "PUNCT"])
    scores = score([PARTIAL], [guess], ["pos"])["pos"]
    assert (counts(scores), scores["accuracy"]) == ((3, 3, 2), 2 / 3)


def test_words_with_an_open_edge_are_not_scored_nor_are_their_pos_tags(tmp_path):
    tags = "B-PN E-PN S-VV B-NN ? ? E-NN S-SP"
    gold = read_text(tmp_path, rows(["我 们 去 北 京 大 学 吧", tags]))
    guess = [
        Sentence.from_tokens(
            ["我们", "去", "北京", "大学", "吧"], pos=["PN", "AD", "NR", "NN", "SP"]
        )
    ]
    scores = score(gold, guess, ["cws", "pos"], known_words={"去"})
    assert (counts(scores["cws"]), counts(scores["pos"])) == ((3, 3, 3), (3, 3, 2))
    assert (scores["cws"]["oov_rate"], scores["pos"]["accuracy"]) == (2 / 3, 2 / 3)
    page = render_report(gold, guess, {"cws": scores["cws"]}, transitions={}, title="")
    assert re.findall(r'\)">(\d+)</td>', page) == ["1", "1", "2"]
    assert "Nothing that was predicted is wrong" in page


def test_a_bad_tag_among_unknown_ones_is_still_an_error(tmp_path):
    with pytest.raises(InputError, match=r"line 4: the tag '\?\?' of 'd' is no span tag"):
        read_text(tmp_path, rows(["a b c d e", "B-X I-X ? ?? O"]))
