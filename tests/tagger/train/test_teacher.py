"""Distilling one model into another."""

import json
import math
import shutil
import unicodedata
from pathlib import Path

import pytest
import torch
from safetensors import safe_open

from chaincrf import Tagger
from chaincrf.corpus import Corpus, Sentence
from chaincrf.errors import InputError
from chaincrf.tagger.datasets import Dataset
from chaincrf.tagger.features.templates import UNIT
from chaincrf.tagger.network.storage import load_model, save_model
from chaincrf.tagger.predict.on_torch import TorchPredictor, predictor_of
from chaincrf.tagger.text.rules import TextRules
from chaincrf.tagger.train import building
from chaincrf.tagger.train.batches import TrainingSet
from chaincrf.tagger.train.examples import gather_examples
from chaincrf.tagger.train.plan import Plan
from chaincrf.tagger.train.teacher import Teacher
from tests.cli.running import run
from tests.tagger import toy
from tests.tagger.network.encoders.tiny import save_tiny
from tests.tagger.predict.test_documents import quotations
from tests.tagger.test_saved import near
from tests.tagger.train.test_partial_labels import labellings, loss_of, only, untrained
from tests.tagger.train.test_resuming import interrupt_at, outcome


def raw_text(path, language, count=150):
    path.write_text("\n\n".join(s.text for s in toy.sentences(language, count, 3)), "utf-8")
    return path


def test_the_loss_is_the_cross_entropy_over_all_paths_whatever_the_order_of_labels():
    student, model = (untrained("char", {"ner": list(labels)}) for labels in ("AB", "BA"))
    whole = [Sentence.from_tokens("甲乙丙", spans) for spans in labellings(0, 3)]
    expected = sum(math.exp(-loss_of(model, s, "ner")) * loss_of(student, s, "ner") for s in whole)
    teacher = Teacher("teacher", predictor_of(model.eval()))
    plan = Plan("char", ("ner",), [], [], unlabelled=[Dataset(Corpus((whole[0],)), ("ner",))])
    examples = gather_examples(plan)
    readings = teacher.read([examples[0].view], ("ner",), lambda _: None)
    data = TrainingSet(teacher.attach(examples, readings), student, teacher)
    found = student(*data.collate([0], torch.device("cpu")), 2.0)[0].item()
    assert found == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("language", ["zh", "en"])
def test_a_student_learns_every_head_from_raw_text_alone(
    tmp_path_factory, tmp_path, capsys, language
):
    teacher, out = toy.model_folder(tmp_path_factory, language), tmp_path / "student"
    options = "--teacher", teacher, "--unlabelled", raw_text(tmp_path / "raw", language)
    shown = run(capsys, "train", *options, "--out", out, "--epochs", 4, "--batch-size", 8)
    assert "as the teacher tags it" in shown.err and f"the teacher in {teacher} reads" in shown.err
    student = Tagger.load(out)
    assert student.tasks == Tagger.load(teacher).tasks
    scores = student.evaluate(toy.sentences(language, 40, 5))
    assert min(scores[task]["f1"] for task in student.tasks) > 0.95
    manifest = json.loads((out / "model.json").read_bytes())
    assert "calibration" not in manifest["heads"]["ner"]
    with safe_open(out / manifest["parts"]["weights"], "pt") as file:
        assert file.get_tensor("encoder.inputs.0.weight").dtype == torch.int8


def test_the_teacher_reads_each_text_once_even_if_the_run_is_resumed(
    tmp_path_factory, tmp_path, monkeypatch
):
    seen, read = [], Teacher.read

    def watched(self, views, *rest):
        seen.extend(view.text for view in views)
        return read(self, views, *rest)

    def train(out, **more):
        teacher = toy.model_folder(tmp_path_factory, "zh")
        options = {**toy.QUICK, "epochs": 2, "teacher": teacher, "unlabelled": raw, **more}
        return Tagger.train(toy.sentences("zh", 8), tmp_path / out, dev=dev, **options)

    dev, raw = toy.sentences("zh", 5, 3), raw_text(tmp_path / "raw", "zh", 30)
    monkeypatch.setattr(Teacher, "read", watched)
    student = train("unbroken")
    texts = [s.text for s in toy.sentences("zh", 30, 3) if s not in dev]
    assert seen == texts
    assert student.tag(texts) == near(Tagger.load(tmp_path / "unbroken").tag(texts))
    with monkeypatch.context() as patch, interrupt_at(patch, 7):
        train("broken")
    train("broken", resume=True)
    assert seen == texts * 2
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


def test_a_pretrained_teacher_reads_a_corpus_and_a_long_document(tmp_path):
    sentences, bert = toy.sentences("zh", 16), str(save_tiny("bert", tmp_path / "bert"))
    Tagger.train(sentences, tmp_path / "teacher", encoder=bert, epochs=1, tasks="cws")
    (tmp_path / "long").write_text("李华去上海。" * 100, "utf-8")
    raw = [toy.write_pos(tmp_path / "a.conllu", toy.sentences("zh", 9, 4)), tmp_path / "long"]
    raw.append(["李华去北京。", "朋友喜欢杭州。"])
    options = {"teacher": tmp_path / "teacher", "unlabelled": raw, "epochs": 1}
    student = Tagger.train(toy.without(sentences, "pos"), tmp_path / "student", **options)
    assert student.tasks == ("cws", "ner")
    files = json.loads((tmp_path / "student/training.json").read_bytes())["files"]
    assert [x["sentences"] for x in files if x["role"] == "raw"] == [9, 100, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unlabelled": None}, "needs text to read"),
        ({"teacher": None}, "add `teacher`, or `vectors`"),
        ({"unit": "char"}, "`teacher` has the unit word"),
        ({"unlabelled": "empty"}, "has no text"),
        ({"unlabelled": "absent"}, "Check the path"),
        ({"teacher": "absent"}, "not a chaincrf model"),
        ({"teacher": Tagger}, "`teacher` takes a path"),
    ],
)
def test_what_cannot_be_distilled_is_refused(
    tmp_path_factory, tmp_path, monkeypatch, options, message
):
    teacher = toy.model_folder(tmp_path_factory, "en")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").write_text("\n \n")
    options = {"teacher": teacher, "unlabelled": raw_text(tmp_path / "raw", "en"), **options}
    with pytest.raises(InputError, match=message):
        Tagger.train(toy.sentences("en", 9), "out", **options)
    assert not (tmp_path / "out").exists()


def test_where_the_teacher_sees_an_entity_a_type_that_it_lacks_is_denied():
    student, model = (untrained("char", {"ner": list(labels)}) for labels in ("AB", "A"))
    teacher = Teacher("teacher", predictor_of(model.eval()))
    raw = Dataset(Corpus((Sentence.from_tokens("甲乙丙"),)), ("ner",))
    examples = gather_examples(Plan("char", ("ner",), [], [], unlabelled=[raw]))
    emissions = 30 * torch.eye(5)[[0, 4, 0]].half().numpy()  # O, S-A, O
    data = TrainingSet(teacher.attach(examples, [{"ner": emissions}]), student, teacher)
    competing = data.collate([0], torch.device("cpu"))[1]["ner"].competing
    assert competing[0].sum(1).tolist() == [5, 9, 5]


def test_a_student_keeps_only_its_commonest_words(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.setitem(building.MOST_FEATURES_OF_STUDENT, "word", 12)
    teacher, raw = toy.model_folder(tmp_path_factory, "en"), raw_text(tmp_path / "raw", "en", 30)
    student = Tagger.train(None, tmp_path / "out", teacher=teacher, unlabelled=raw, epochs=1)
    model, texts = load_model(tmp_path / "out"), ["Nobody likes Oslo .", "Grace sees 15 zebras ."]
    assert len(model.encoder.features.counts(UNIT)) == 12
    assert student.tag(texts, top_k=1) == near(Tagger(TorchPredictor(model)).tag(texts, top_k=1))


@pytest.mark.parametrize(("given", "used"), [(None, 0.1), (0.0, 0.0)])
def test_a_student_of_characters_has_less_dropout(tmp_path_factory, tmp_path, given, used):
    teacher, raw = toy.model_folder(tmp_path_factory, "zh"), raw_text(tmp_path / "raw", "zh", 30)
    Tagger.train(None, tmp_path / "out", teacher=teacher, unlabelled=raw, epochs=1, dropout=given)
    assert load_model(tmp_path / "out").encoder.recipe.dropout == used


def test_another_teacher_is_noticed(tmp_path_factory, tmp_path):
    sentences, base = toy.sentences("en", 12), toy.model_folder(tmp_path_factory, "en")
    teacher = shutil.copytree(base, tmp_path / "teacher")
    options = {"teacher": teacher, "unlabelled": raw_text(tmp_path / "raw", "en", 9), "epochs": 1}
    Tagger.train(sentences, tmp_path / "student", **options)
    people = only("PER", sentences)
    Tagger.train(people, teacher, overwrite=True, epochs=1, encoder="linear")
    with pytest.raises(InputError, match=r"`teacher` was .*checksum \w+. and is now"):
        Tagger.train(sentences, tmp_path / "student", resume=True, **options)
    with pytest.raises(InputError, match="would unlearn 'LOC'"):
        Tagger.train(people, tmp_path / "grown", init_from=base, **options)


def test_a_student_does_not_cut_texts_at_a_mark_that_its_teachers_spans_cross(tmp_path):
    teacher = Path(__file__).parents[1] / "text/saved/v2-quotations"
    raw = [sentence.text for sentence in quotations(60, 1, 0.3)]
    Tagger.train(None, tmp_path, teacher=teacher, unlabelled=raw, encoder="linear", epochs=1)
    assert "。" in load_model(tmp_path).passages.crossed_marks


@pytest.mark.parametrize("typed", [unicodedata.normalize("NFD", "Zoë 's café"), "Zoë ’s ｃafé"])
def test_a_dev_text_is_not_taught_however_it_is_typed(tmp_path_factory, tmp_path, typed):
    dev = [*toy.sentences("en", 5), Sentence.from_tokens(typed.split(), [(0, 1, "PER")])]
    options = {"teacher": toy.model_folder(tmp_path_factory, "en"), "tasks": "ner", "epochs": 1}
    Tagger.train(None, tmp_path, dev=dev, unlabelled=["Zoë's café", "Zoë sings"], **options)
    files = json.loads((tmp_path / "training.json").read_bytes())["files"]
    assert [x["sentences"] for x in files if x["role"] == "raw"] == [1]


def with_rules(source, out, rules):
    model = load_model(source)
    model.rules = rules
    out.mkdir()
    save_model(model, out, {})
    return out


@pytest.mark.parametrize(
    ("language", "text", "rules"),
    [
        ("zh", "陳靜訪問圖書館。", (TextRules(), TextRules(chinese=True))),
        ("en", "Grace likes Oslo .", (TextRules(), TextRules("NFD", spellings={"O": "0"}))),
    ],
)
def test_a_teacher_reads_in_its_own_normal_form(
    tmp_path_factory, tmp_path, monkeypatch, language, text, rules
):
    source, read, attach = toy.model_folder(tmp_path_factory, language), [], Teacher.attach
    teacher, base = (with_rules(source, tmp_path / str(n), x) for n, x in enumerate(rules))
    monkeypatch.setattr(Teacher, "attach", lambda *x: read.append(x[2][0]["ner"]) or attach(*x))
    options = {"teacher": teacher, "unlabelled": [text], "dev": toy.sentences(language, 5)}
    Tagger.train(None, tmp_path / "new", epochs=1, **options)
    Tagger.train(None, tmp_path / "further", epochs=1, init_from=base, **options)
    assert read[0].tolist() == read[1].tolist()


def test_a_teacher_of_other_characters_is_refused(tmp_path_factory, tmp_path):
    teacher = toy.model_folder(tmp_path_factory, "zh")
    base = with_rules(teacher, tmp_path / "base", TextRules("NFD"))
    with pytest.raises(InputError, match="reads NFC and the model of `init_from` NFD"):
        Tagger.train(None, tmp_path / "out", teacher=teacher, init_from=base, unlabelled=["é"])
