"""The writers and the two HTML pages."""

import csv
import io
import json
import math
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from chaincrf.corpus import Corpus, Entity, Sentence
from chaincrf.corpus.scoring.report import render_report
from chaincrf.corpus.scoring.scores import score
from chaincrf.corpus.write import convert, write
from tests.corpus.sample import read_text

HOSTILE = '<script>alert(1)</script>"><img/src=x>&amp;'
CUT = replace(
    Sentence.from_tokens(["去", "北京市"], pos=["v", "ns"]), entities=(Entity(1, 3, "LOC", 0.874),)
)


def written(sentences, format, **options):
    stream = io.StringIO()
    notices = write(sentences, stream, format, **options)
    return stream.getvalue(), [notice.kind for notice in notices]


class Page(HTMLParser):
    """The elements of a page, its text, and its tables as rows of cells."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.text, self.tables, self.in_cell = [], "", [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell = self.in_cell and tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self.in_cell:
            self.tables[-1][-1][-1] += data

    def loads_or_runs_anything(self):
        return any(
            tag in ("script", "img", "link") or {"src", "href"} & x.keys()
            for tag, x in self.elements
        )


def test_an_entity_that_cuts_a_word_splits_it_with_a_notice():
    assert written([CUT], "conll") == ("去\tv\tO\n北京\tns\tB-LOC\n市\tns\tO\n\n", ["cut-token"])


@pytest.mark.parametrize(
    ("sentence", "line"),
    [
        (Sentence.from_tokens(["Ann", "Lee", "left"], [(0, 2, "PER")]), "[Ann Lee]PER left"),
        (Sentence.from_tokens(["我们", "好"]), "我们 好"),
        (replace(Sentence.from_tokens("去北京", [(1, 3, "LOC")]), has_words=False), "去[北京]LOC"),
        (CUT, "去/v [北京/ns]LOC 市/ns"),
        (Sentence("", (), ()), ""),
    ],
)
def test_text_for_people(sentence, line):
    assert written([sentence], "text")[0] == line + "\n"


def test_a_layer_that_a_format_cannot_hold_is_reported():
    assert written([CUT], "segmented") == ("去 北京市\n", ["lost", "lost"])


NESTED = replace(
    Sentence.from_tokens(["😀", "Bank", "of", "Rome"], [(1, 4, "ORG"), (3, 4, "LOC")]),
    extra={"id": 7, "by": ["Zoë"]},
)


def whole(sentence, format):
    stream = io.StringIO()
    convert(Corpus((sentence,)), stream, format)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("format", "part"),
    [
        ("conll", "of\tI-ORG\tO\nRome\tI-ORG\tB-LOC\n"),
        ("conllu", "Rome\t_\t_\t_\t_\t_\t_\t_\tNE=I-ORG|NE2=B-LOC\n"),
        ("conllu", '# sent_id = 7\n# by = ["Zoë"]\n# text = 😀 Bank of Rome\n'),
        ("csv", '\ufeffsentence,token,ner,ner2,meta.id,meta.by\n1,😀,O,O,7,"[""Zoë""]"\n1,Bank,'),
        ("jsonl", '"ner2_tags": ["O", "O", "O", "B-LOC"]'),
        ("spans", '{"id": 7, "by": ["Zoë"], "text"'),
        ("text", "😀 [Bank of [Rome]LOC]ORG\n"),
        ("html", 'title="LOC">Rome</mark></mark>'),
    ],
)
def test_nested_entities_and_other_keys_are_written(format, part):
    assert part in whole(NESTED, format)


def test_doccano_counts_an_emoji_as_two_and_label_studio_as_one():
    record, (task,) = (json.loads(whole(NESTED, x)) for x in ("doccano", "label-studio"))
    assert (record["id"], record["label"]) == (7, [[3, 15, "ORG"], [11, 15, "LOC"]])
    assert task["data"] == {"id": 7, "by": ["Zoë"], "text": NESTED.text}
    assert task["annotations"][0]["result"] == task["predictions"][0]["result"]
    assert task["annotations"][0]["result"][1] == {
        "from_name": "label",
        "to_name": "text",
        "type": "labels",
        "value": {"start": 10, "end": 14, "text": "Rome", "labels": ["LOC"]},
    }


def test_spacing_gets_a_column_only_where_the_text_needs_one():
    plain = Sentence.from_tokens(["Go", "home", "!"], [])
    spaced = replace(plain, text=" Go\n home!", offsets=((1, 3), (5, 9), (9, 10)))
    assert whole(plain, "conll") == "Go\tO\nhome\tO\n!\tO\n\n"
    assert whole(spaced, "conll").split() == [
        *("Go", r"SpacesBefore=\s|SpacesAfter=\n\s", "O"),
        *("home", "SpaceAfter=No", "O", "!", "_", "O"),
    ]


@pytest.mark.parametrize(
    "format", ["conll", "conllu", "csv", "tsv", "jsonl", "spans", "doccano", "label-studio"]
)
def test_spacing_and_nested_entities_read_back(tmp_path, format):
    text, offsets = "😀 Bank  of Rome!", ((0, 1), (2, 6), (8, 10), (11, 15), (15, 16))
    entities = Entity(2, 15, "ORG"), Entity(11, 15, "LOC")
    sentence = Sentence(text, tuple(text[a:b] for a, b in offsets), offsets, entities)
    (found,) = read_text(tmp_path, whole(sentence, format))
    assert (found.text, found.entities) == (text, entities)


def test_brackets_do_not_cross():
    sentence = Sentence.from_tokens(["a", "b", "c"], [(0, 2, "X"), (1, 3, "Y")])
    assert written([sentence], "text") == ("[a b]X c\n", ["lost"])


def test_no_csv_cell_is_a_formula():
    text, _ = written([Sentence.from_tokens(["=1+1", "+a", "-", "@b", "c"], pos=["=X"] * 5)], "csv")
    rows = list(csv.reader(io.StringIO(text)))[1:]
    assert [row[1] for row in rows] == ["'=1+1", "'+a", "'-", "'@b", "c"]
    assert {row[2] for row in rows} == {"'=X"}


def test_the_page_highlights_spans_with_their_confidence():
    page = Page(written([CUT], "html")[0])
    assert [x["data-label"] for tag, x in page.elements if tag == "mark"] == ["LOC 87%"]
    assert [x["data-pos"] for _, x in page.elements if "data-pos" in x] == ["v", "ns"]
    assert "去北京市" in page.text


def hostile(type_):
    return Sentence.from_tokens([HOSTILE, "b", HOSTILE], [(0, 1, type_)], [HOSTILE, type_, "X"])


def test_users_text_stays_text_in_the_page():
    page = Page(written([hostile(HOSTILE), replace(hostile(HOSTILE), pos=None)], "html")[0])
    assert not page.loads_or_runs_anything()
    assert page.text.count(f"{HOSTILE} b {HOSTILE}") == 2


def test_control_codes_are_shown_in_the_page():
    sentence = Sentence.from_tokens(["a\x1b", "b\0"], [(0, 1, "X\x07")])
    html = written([sentence], "html")[0]
    assert "a␛ b␀" in Page(html).text and 'data-label="X␇"' in html


def test_users_text_stays_text_in_the_report():
    gold, predicted = [hostile(HOSTILE)], [hostile(HOSTILE + "2")]
    html = render_report(
        gold,
        predicted,
        score(gold, predicted, ["ner", "cws", "pos"]),
        transitions={"ner": ([HOSTILE], [[0.5]])},
        title=HOSTILE,
    )
    assert not Page(html).loads_or_runs_anything()
    assert Page(html).tables[-5][3][0] == HOSTILE


def test_the_report_holds_scores_confusions_transitions_and_sure_mistakes():
    gold = Sentence.from_tokens(list("abcd"), [(0, 1, "X"), (1, 2, "X"), (3, 4, "Y")])
    guesses = (Entity(0, 1, "X", 0.99), Entity(2, 3, "Y", 0.6), Entity(4, 5, "Y", 0.9))
    predicted = [replace(gold, entities=guesses)]
    html = render_report(
        [gold],
        predicted,
        score([gold], predicted, ["ner"]),
        transitions={"ner": (["O", "I-X"], [[0.25, -math.inf], [-1.0, 2.0]])},
        title="report",
    )
    scores, confusion, transitions, mistakes, missed = Page(html).tables
    assert scores[3] == ["X", "100.00", "50.00", "66.67", "2", "1", "1"]
    assert confusion[1:] == [["X", "1", "1", ""], ["Y", "", "", "1"], ["(none)", "", "1", ""]]
    assert "above the mean of 0.42" in html
    assert transitions[1:] == [["O", "0.25", ""], ["I-X", "-1.00", "2.00"]]
    assert [(row[0], row[3]) for row in mistakes[1:]] == [("0.9000", "(none)"), ("0.6000", "b/X")]
    assert [(row[0], row[3]) for row in missed[1:]] == [("1", "b/Y"), ("1", "(none)")]


def test_the_report_counts_each_type_of_a_span():
    gold = [Sentence.from_tokens(list("ab"), [(0, 2, "X"), (0, 2, "Y"), (1, 2, "X")])]
    predicted = [Sentence.from_tokens(list("ab"), [(0, 2, "X"), (0, 2, "Z")])]
    html = render_report(gold, predicted, score(gold, predicted, ["ner"]), transitions={}, title="")
    _, confusion, mistakes, missed = Page(html).tables
    assert confusion[1:3] == [["X", "1", "", "", "1"], ["Y", "", "", "1", ""]]
    assert (len(mistakes[1:]), len(missed[1:])) == (1, 2)


def test_token_scores_rank_the_mistakes_of_a_segmenter():
    gold, predicted = ([Sentence.from_tokens(x.split())] for x in ("我们 爱 你", "我 们爱 你"))
    html = render_report(
        gold,
        predicted,
        score(gold, predicted, ["cws"]),
        transitions={},
        title="report",
        token_scores={"cws": [[0.3, 0.7, 0.9]]},
    )
    assert [(row[0], row[3].split(" | ")) for row in Page(html).tables[-1][1:]] == [
        ("0.7000", ["我们", "爱"]),
        ("0.3000", ["我们"]),
    ]
