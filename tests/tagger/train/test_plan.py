import json
from dataclasses import replace
from pathlib import Path

import pytest

from chaincrf.corpus import Sentence
from chaincrf.corpus.spec import Spec
from chaincrf.errors import InputError
from chaincrf.keywords import checked
from chaincrf.options import TrainingOptions
from chaincrf.tagger.datasets import read_datasets
from chaincrf.tagger.features.recipe import TrainingDefaults
from chaincrf.tagger.train.checks import check_options
from chaincrf.tagger.train.learner import choose_settings
from chaincrf.tagger.train.plan import make_plan
from tests.tagger import toy

CHINESE, ENGLISH = toy.sentences("zh", 60), toy.sentences("en", 60)


def plan(train, dev=(), **options):
    options = check_options(checked(TrainingOptions, options), Path("out"), has_unlabelled=False)
    return make_plan(read_datasets(train, Spec()), read_datasets(dev, Spec()), options, None)


@pytest.fixture
def files(tmp_path):
    return {
        "characters": toy.write_entities(tmp_path / "chars.txt", CHINESE, by_character=True),
        "words": toy.write_entities(tmp_path / "words.txt", CHINESE),
        "pos": toy.write_pos(tmp_path / "pos.conllu", CHINESE),
    }


@pytest.mark.parametrize(
    ("sentences", "tasks", "unit"),
    [
        (toy.without(CHINESE, "pos"), ("ner",), "char"),
        (toy.without(CHINESE, "entities"), ("cws", "pos"), "char"),
        (toy.without(CHINESE, "entities", "pos"), ("cws",), "char"),
        (toy.without(ENGLISH, "entities"), ("pos",), "word"),
        (ENGLISH, ("pos", "ner"), "word"),
    ],
)
def test_tasks_and_unit_come_from_the_file(sentences, tasks, unit):
    made = plan(sentences)
    assert (made.tasks, made.unit) == (tasks, unit)


def test_the_unit_can_be_overridden():
    assert plan(CHINESE, tasks=["pos"], unit="word").tasks == ("pos",)
    assert plan(ENGLISH, tasks=["ner"], unit="char").unit == "char"


def test_each_file_feeds_the_heads_that_it_has_labels_for(files):
    made = plan(list(files.values()), tasks=["ner", "cws", "pos"])
    assert [dataset.tasks for dataset in made.train] == [("ner",), ("cws", "ner"), ("cws", "pos")]


def test_the_user_can_name_the_heads_of_a_file(files):
    made = plan([f"{files['words']}:ner,cws", f"{files['pos']}:pos"])
    assert made.tasks == ("cws", "pos", "ner")
    assert [dataset.tasks for dataset in made.train] == [("cws", "ner"), ("pos",)]


def test_one_character_a_line_never_trains_the_segmenter(files):
    for train, tasks in ((files["characters"], ["ner", "cws"]), (f"{files['characters']}:cws", [])):
        with pytest.raises(InputError, match="says nothing about words"):
            plan(train, tasks=tasks)


def test_a_file_that_would_feed_nothing_is_refused(files):
    with pytest.raises(InputError, match=r"pos.conllu has no entities.*labels for: cws, pos"):
        plan([files["words"], files["pos"]], tasks=["ner"])


def test_a_share_is_held_out_and_no_file_trains_on_it(files):
    made = plan([files["words"], files["pos"]], tasks=["ner", "pos"], dev_share=0.2)
    held = {sentence.text for dataset in made.dev for sentence in dataset.corpus}
    assert len(held) == round(0.2 * len({sentence.text for sentence in CHINESE}))
    assert not held & {sentence.text for dataset in made.train for sentence in dataset.corpus}
    assert len(made.train[0].corpus) + len(made.dev[0].corpus) == len(CHINESE)


def test_only_heads_without_a_dev_file_get_held_out_sentences(files):
    made = plan([files["characters"], files["pos"]], files["characters"])
    assert [(s.tasks, s.held_out) for s in made.dev] == [(("ner",), False), (("cws", "pos"), True)]


@pytest.mark.parametrize("seed", range(5))
def test_rare_entities_are_shared_between_training_and_the_held_out_sentences(seed):
    rare = [s for s in ENGLISH if s.entities][:2]
    made = plan([*rare, *(replace(s, entities=()) for s in ENGLISH[9:])], tasks=["ner"], seed=seed)
    assert any(sentence.entities for sentence in made.dev[0].corpus)
    assert any(sentence.entities for sentence in made.train[0].corpus)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": ["chunk"]}, "Unknown task 'chunk'"),
        ({"tasks": ["cws"], "unit": "word"}, "tags characters"),
        ({"unit": "byte"}, "`unit` must be char or word"),
        ({"epochs": 0}, "`epochs` must be at least 1"),
        ({"epochs": 1.5}, "`epochs` must be a whole number"),
        ({"lr": float("nan")}, "`lr` must be at least 0"),
        ({"lr": "0.1"}, "`lr` must be a number"),
        ({"dev_share": 1}, "`dev_share` must be above 0 and below 1"),
        ({"loss_weights": {"ner": -1}}, "must be above 0"),
        ({"loss_weights": {"ner": 2}, "tasks": ["cws"]}, "ner, which is not being trained"),
        ({"init_from": "old", "encoder": "cnn"}, "leave out `encoder`"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        plan(CHINESE, **options)


def test_too_little_data_is_refused():
    with pytest.raises(InputError, match="Give a dev file"):
        plan([Sentence.from_tokens(["北京", "和"] * 600)], tasks=["cws"]).without_handful()
    with pytest.raises(InputError, match="nothing to learn"):
        plan([s for s in CHINESE if not s.entities], tasks=["ner"])


def test_a_small_corpus_gets_small_batches_unless_the_user_says_otherwise():
    defaults = TrainingDefaults(epochs=1, batch_size=32, encoder_lr=1, head_lr=1)

    def size(sentences, **options):
        return choose_settings(checked(TrainingOptions, options), defaults, sentences).batch_size

    assert [size(10), size(200), size(5000), size(200, batch_size=64)] == [2, 4, 32, 64]


@pytest.mark.parametrize("seed", range(5))
def test_each_head_gets_held_out_sentences_that_have_its_labels(seed):
    made = plan([*CHINESE[:4], *toy.without(CHINESE[4:], "entities")], seed=seed)
    assert any(sentence.entities is not None for sentence in made.dev[0].corpus)


def test_what_is_neither_a_path_nor_sentences_is_refused():
    with pytest.raises(InputError, match=r"Sentence\.from_tokens"):
        plan([(["Ann", "left"], ["B-PER", "O"])])


def annotator(path, done):
    """doccano's file for one annotator: all the texts, with spans on those that are `done`."""
    records = [
        {"text": f"{n} in Rome", "label": [[6, 10, "LOC"]] if n in done else []}
        for n in range(10, 40)
    ]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("split", [10, 25])
def test_a_text_that_another_annotator_labelled_is_not_learnt_as_empty(tmp_path, caplog, split):
    shares = {"admin.jsonl": range(10, split), "m1.jsonl": range(split, 40)}
    made = plan([annotator(tmp_path / name, done) for name, done in shares.items()])
    used = [s for dataset in (*made.train, *made.dev) for s in dataset.corpus]
    assert sorted(s.text for s in used) == [f"{n} in Rome" for n in range(10, 40)]
    assert all(s.entities for s in used)
    assert f"some in another training file: {40 - split}" in caplog.text


def test_a_sentence_that_is_tagged_as_empty_stays(tmp_path):
    bare = [replace(sentence, entities=()) for sentence in CHINESE]
    path = toy.write_entities(tmp_path / "bare.txt", bare, by_character=True)
    made = plan([path, CHINESE], dev=CHINESE, tasks=["ner"])
    assert [len(dataset.corpus) for dataset in made.train] == [60, 60]


def test_a_held_out_text_is_not_trained_on_in_another_normal_form():
    made = plan(
        [
            [Sentence.from_tokens([name, str(n)], pos=["PROPN", "NUM"]) for n in range(30)]
            for name in ("Zo\u00eb", "Zoe\u0308")
        ]
    )
    train, dev = ({s.tokens[1] for x in sets for s in x.corpus} for sets in (made.train, made.dev))
    assert train and dev and train.isdisjoint(dev)
