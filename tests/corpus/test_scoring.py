import random
import re

import pytest
from seqscore.conll import LineSpec, ingest_conll_file
from seqscore.scoring import compute_scores

from chaincrf.cli._printing import print_scores
from chaincrf.corpus import Sentence, read
from chaincrf.corpus.scoring.report import render_report
from chaincrf.corpus.scoring.scores import score
from chaincrf.errors import InputError
from chaincrf.tags.schemes import TagSet
from tests.corpus.sample import read_text


def random_file(path, scheme, seed, legal):
    chance = random.Random(seed)
    tagset = TagSet.for_types(["PER", "work-of-art"], scheme)
    rows = []
    for length in [1, 2, 5, 9] * 40:
        tags = chance.choices(tagset.labels, k=length)
        tags = tagset.tags(tagset.spans(tags), length) if legal else tags
        rows.append("".join(f"w{i} {tag}\n" for i, tag in enumerate(tags)))
    path.write_text("\n".join(rows))
    return path


@pytest.mark.parametrize(
    ("scheme", "their_name", "repair"),
    [
        ("BIO", "BIO", "conlleval"),
        ("BIO", "BIO", "discard"),
        ("IOB1", "IOB", None),
        ("BIOES", "BIOES", None),
        ("BILOU", "BILOU", None),
        ("BMES", "BMES", None),
    ],
)
def test_scores_equal_those_of_seqscore(tmp_path, scheme, their_name, repair):
    gold, predicted = (
        random_file(tmp_path / str(seed), scheme, seed, legal=not repair) for seed in (1, 2)
    )
    theirs, _ = compute_scores(*(ingest(path, their_name, repair) for path in (predicted, gold)))
    corpora = [read(path, strict=repair == "discard") for path in (gold, predicted)]
    assert corpora[0].scheme == scheme
    ours = score(*corpora, ["ner"])["ner"]
    assert ours["correct"] > 10
    assert ours["types"].keys() == theirs.type_scores.keys()
    for rates, expected in [
        (ours, theirs),
        *((ours["types"][x], y) for x, y in theirs.type_scores.items()),
    ]:
        assert (rates["gold"], rates["predicted"], rates["correct"]) == (
            expected.total_ref,
            expected.total_pos,
            expected.true_pos,
        )
        assert [rates[key] for key in ("precision", "recall", "f1")] == pytest.approx(
            [expected.precision, expected.recall, expected.f1]
        )


def ingest(path, scheme, repair):
    options = {"ignore_document_boundaries": False, "allow_comment_lines": False, "quiet": True}
    return ingest_conll_file(path, scheme, "utf-8", LineSpec(0, -1), repair=repair, **options)


def cut(text, pos=None):
    return Sentence.from_tokens(text.split(), pos=pos and pos.split())


def test_macro_counts_a_type_that_only_one_side_has():
    gold = [Sentence.from_tokens("abc", [(0, 1, "X"), (1, 2, "X")])]
    predicted = [Sentence.from_tokens("abc", [(0, 1, "X"), (2, 3, "Y")])]
    scores = score(gold, predicted, ["ner"])["ner"]
    assert scores["f1"] == 0.5
    assert scores["macro"] == pytest.approx({"precision": 0.5, "recall": 0.25, "f1": 1 / 3})


def test_segmentation_and_pos_on_predicted_words():
    gold = [cut("我们 爱 天安门 广场", "r v ns n")]
    predicted = [cut("我们 爱 天安 门 广场", "r n ns n n")]
    scores = score(gold, predicted, ["cws", "pos"], known_words={"我们", "爱"})
    cws, pos = scores["cws"], scores["pos"]
    assert (cws["precision"], cws["recall"]) == (3 / 5, 3 / 4)
    assert (cws["oov_rate"], cws["oov_recall"], cws["iv_recall"]) == (0.5, 0.5, 1.0)
    assert (pos["correct"], "accuracy" in pos) == (2, False)
    assert scores["joint"] == pytest.approx(6 / 9 + 0.3 * 4 / 9)


def test_pos_on_given_words_is_accuracy():
    scores = score([cut("It is B-ad", "PRP VBZ JJ")], [cut("It is B-ad", "PRP VBP JJ")], ["pos"])
    assert scores["pos"]["accuracy"] == 2 / 3
    assert list(scores["pos"]["types"]) == ["JJ", "PRP", "VBP", "VBZ"]


def test_words_and_characters_agree_on_entities(tmp_path):
    gold = read_text(tmp_path, "用\tO\nNew\tB-X\nYork\tI-X\n地图\tO\n", "gold")
    predicted = read_text(tmp_path, '{"text": "用 NewYork 地图", "label": [[2, 9, "X"]]}')
    assert score(gold, predicted, ["ner"])["ner"]["f1"] == 1.0


GOLD = "a\tO\nb\tB-X\n\nc\tO\nd\tO\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOLD.replace("d\t", "x\t"), "out, line 5 has 'x' where .*gold, line 5 has 'd'"),
        (GOLD.replace("c\tO\n", ""), "out, line 4 has 'd' where .*gold, line 4 has 'c'"),
        (GOLD.replace("\n\n", "\n"), "out, line 3 has 'c' where .*gold, line 3 ends the sentence"),
        (GOLD + "\ne\tO\n", "out, line 7: sentence 3 starts here, but .*gold has only 2"),
        ("a\tO\nb\tO\n", "gold, line 4: sentence 2 starts here, but .*out has only 1"),
        (GOLD.replace("B-X", "NN").replace("O", "DT"), "out has no entities"),
    ],
)
def test_files_that_differ_are_an_error_at_the_first_such_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        score(read_text(tmp_path, GOLD, "gold"), read_text(tmp_path, text, "out"), ["ner"])


def test_relaxed_scores_pair_each_entity_once():
    tokens = list("abcdefgh")
    gold = Sentence.from_tokens(tokens, [(0, 3, "A"), (3, 4, "B"), (5, 6, "A"), (6, 7, "A")])
    guess = Sentence.from_tokens(tokens, [(0, 1, "A"), (1, 2, "A"), (3, 4, "A"), (5, 8, "A")])
    scores = score([gold], [guess], ["ner"], relaxed=True)["ner"]
    assert [x["correct"] for x in (scores, *scores["relaxed"].values())] == [0, 2, 1]
    assert scores["relaxed"]["overlap"]["f1"] == 0.5


def test_every_span_counts_on_both_sides():
    gold = Sentence.from_tokens(list("abcd"), [(0, 4, "X"), (0, 4, "Y"), (1, 2, "X")])
    junk = Sentence.from_tokens(list("abcd"), [(0, 4, "X"), (0, 1, "X"), (2, 3, "X"), (0, 4, "Z")])
    found = score([gold], [junk], ["ner"], relaxed=True)["ner"]
    assert (found["gold"], found["predicted"], found["correct"]) == (3, 4, 1)
    # The inner gold span takes the outer prediction, and leaves an inner one to the outer span.
    assert [found["relaxed"][x]["correct"] for x in ("overlap", "boundary")] == [2, 2]
    assert score([gold.flat()], [junk.flat()], ["ner"])["ner"]["f1"] == 1


def test_inner_entities_have_their_own_recall(capsys):
    outer = [(0, 4, "X"), (4, 5, "X")]
    gold = Sentence.from_tokens(list("abcde"), [*outer, (0, 4, "Y"), (0, 2, "X"), (1, 2, "Y")])
    guess = Sentence.from_tokens(list("abcde"), [(0, 2, "X"), (2, 3, "X"), (4, 5, "X")])
    scores = score([gold], [guess], ["ner"])
    assert scores["ner"]["inner"] == {"recall": 1 / 3, "gold": 3, "correct": 1}
    assert "inner" not in score([gold.flat()], [guess], ["ner"])["ner"]
    print_scores(scores)
    assert "inner entities 33.33 3 1" in " ".join(capsys.readouterr().out.split())
    page = render_report([gold], [guess], scores, transitions={}, title="")
    assert "inner entities 33.33 3 1" in " ".join(re.sub("<.*?>", " ", page).split())


def test_the_report_stays_small_with_hundreds_of_types():
    types = [f"type{n}" for n in range(320)]
    gold = [Sentence.from_tokens(["a", "b"], [(0, 1, x)]) for x in [*types, "type319"]]
    guess = [*gold[1:], gold[0]]
    tags = TagSet.for_types(types, "BIOES").labels
    transitions = {"ner": (tags, [[0.5] * len(tags)] * len(tags))}
    page = render_report(
        gold, guess, score(gold, guess, ["ner"]), transitions=transitions, title=""
    )
    assert len(page) < 2_000_000 and "B-type319" in page and "1181 rarest tags" in page
