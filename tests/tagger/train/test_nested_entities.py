"""Entities inside others, and two types on one span: learning them, and all that builds on that."""

import json
import math
import shutil
from dataclasses import replace
from random import Random

import pytest
import torch

from chaincrf import Tagger
from chaincrf.corpus import Sentence, read
from chaincrf.errors import InputError
from chaincrf.tagger.network.encoders import build_encoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.text.nesting import Nesting
from tests.cli.running import run
from tests.tagger import toy
from tests.tagger.test_saved import near
from tests.tagger.train.test_partial_labels import labellings

TEXT = "New York library likes Grace friend."
FOUND = [("New York library", "ORG"), ("New York", "LOC"), ("Grace", "PER")]
RANDOM_TEXTS = ["".join(Random(n).choices("甲乙丙甲乙丙 x\n", k=n)) for n in range(1, 60)]


@pytest.fixture
def folder(tmp_path_factory):
    return toy.model_folder(tmp_path_factory, "en", toy.nested)


def named(result):
    return [(entity["text"], entity["label"]) for entity in result["entities"]]


def spans(result):
    return [(entity["start"], entity["end"], entity["label"]) for entity in result["entities"]]


def head(folder):
    return json.loads((folder / "model.json").read_bytes())["heads"]["ner"]


def with_nesting(folder, tmp_path, change):
    path = shutil.copytree(folder, tmp_path / "model") / "model.json"
    manifest = json.loads(path.read_bytes())
    manifest["heads"]["ner"]["nesting"] |= change
    path.write_text(json.dumps(manifest))
    return path.parent


def inner_recall(tagger):
    return tagger.evaluate(toy.nested("en", 60, seed=2))["ner"]["inner"]["recall"]


def untrained(labels, nesting, encoder="linear"):
    torch.manual_seed(0)
    built = build_encoder(encoder, ["甲乙丙"] * 2, unit="char", dropout=0)
    model = Model(built, "char", {"ner": list(labels)}, nesting=nesting)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model.eval()


def random_tagger(nesting):
    """An untrained tagger of A and B whose entities get shorter with each layer."""
    model = untrained("AB", nesting, "cnn")
    linear = model.head("ner").projection.linear
    linear.weight.data /= 1000
    for layer, bias in enumerate(linear.bias.data.view(nesting.layers, -1).flip(0)):
        bias[2::4] += layer  # the tags for the middle of an entity
    return Tagger(model)


def any_pair(layers, types):
    pairs = {(a, b, same) for a in types for b in types for same in (False, a < b)}
    return Nesting(layers, frozenset(pairs))


@pytest.mark.parametrize("language", ["zh", "en"])
@pytest.mark.parametrize("backend", ["native", "portable"])
def test_they_are_learnt_with_no_option(tmp_path_factory, monkeypatch, language, backend):
    trained = toy.model_folder(tmp_path_factory, language, toy.nested)
    monkeypatch.setenv("CHAINCRF_BACKEND", backend)
    tagger, test = Tagger.load(trained), toy.nested(language, 40, seed=2)
    scores = tagger.evaluate(test)["ner"]
    assert scores["f1"] == scores["inner"]["recall"] == 1
    for result in tagger.tag([sentence.text for sentence in test]):
        order = [(start, -stop, label == "TIME") for start, stop, label in spans(result)]
        assert order == sorted(order)


@pytest.mark.parametrize("encoder", ["cnn", "linear"])
def test_the_other_built_in_encoders_learn_them(tmp_path, encoder):
    options = toy.QUICK | {"encoder": encoder, "tasks": ["ner"], "epochs": 5}
    assert inner_recall(Tagger.train(toy.nested("en", 120), tmp_path / "model", **options)) > 0.9


def test_the_depth_follows_from_the_data(tmp_path):
    deep = [(0, 4, "PER"), (0, 3, "ORG"), (0, 1, "LOC")]
    words = [[city, "city", "bank", "boss", "left"] for city in ("Oslo", "Paris", "Rome")]
    made = toy.sentences("en", 60) + [Sentence.from_tokens(x, deep) for x in words * 8]
    tagger = Tagger.train(made, tmp_path, dev=made, tasks=["ner"], **toy.QUICK)
    assert head(tmp_path)["nesting"]["layers"] == 3
    assert spans(tagger.tag(words)[0]) == [(0, 19, "PER"), (0, 14, "ORG"), (0, 4, "LOC")]


def test_flat_trains_on_the_outermost_and_a_stray_inner_entity_changes_nothing(tmp_path, caplog):
    nested = toy.without(toy.nested("en", 150), "pos")
    flat = [sentence.flat() for sentence in nested]
    first = flat[0].entities[0]
    stray = replace(flat[0], entities=(first, first._replace(type="X"), *flat[0].entities[1:]))
    records = [{"text": s.text, "label": [list(x[:3]) for x in s.entities]} for s in nested]
    options = toy.QUICK | {"epochs": 1, "dev": flat[:20]}
    Tagger.train(flat, tmp_path / "a", **options)
    Tagger.train([stray, *flat[1:]], tmp_path / "b", **options)
    assert "are not trained on: 1" in caplog.text
    Tagger.train(records, tmp_path / "c", flat=True, **options)
    Tagger.train(nested, tmp_path / "d", flat=True, **options)
    assert len({path.name for path in tmp_path.glob("*/weights-*")}) == 1


def test_flat_scores_only_the_outermost_of_both_sides(folder):
    records = [{"text": TEXT, "label": [[0, 16, "ORG"], [0, 8, "LOC"], [23, 28, "PER"]]}]
    scores = Tagger.load(folder).evaluate(records, flat=True)["ner"]
    assert (scores["gold"], scores["predicted"], scores["correct"]) == (2, 2, 2)


@pytest.mark.parametrize("layers", [2, 3])
def test_the_native_decoder_agrees_with_the_reference(layers):
    tagger = random_tagger(any_pair(layers, "AB"))
    native, reference = tagger.tag(RANDOM_TEXTS), tagger.tag(RANDOM_TEXTS, entropy=True)
    assert [x["entities"] for x in native] == near([x["entities"] for x in reference])
    depths = [sum(_is_in(a, [b]) for b in found) for found in map(spans, native) for a in found]
    assert max(depths) == layers


def test_scores_and_entropy_are_those_of_all_paths_that_fit_the_outer_entities():
    model = untrained("AB", any_pair(2, "AB"))
    model.head("ner").crf.start_transitions.data[1] += 3  # so that an entity has several units
    (result,) = Tagger(model).tag(["甲乙丙"], top_k=100, entropy=True)
    batch = model.encoder.collate(model.encoder.prepare(["甲乙丙"]))
    layers = model.head("ner").projection(model.encoder(batch), batch).chunk(2, 2)

    def distribution(emissions, choices):
        tags = model.head("ner").tags
        paths = torch.tensor([[*map(tags.labels.index, tags.tags(x, 3))] for x in choices])
        scores = model.head("ner").crf(emissions.expand(len(paths), -1, -1), paths, None, "none")
        return list(zip(scores.softmax(0).tolist(), choices, strict=True))

    outer = distribution(layers[0], list(labellings(0, 3)))
    best = max(outer)[1]
    inside = [x for x in labellings(0, 3) if all(_is_in(span, best) for span in x)]
    inner = distribution(layers[1], inside)
    assert set(spans(result)) == {*best, *max(inner)[1]} > set(best)
    for span, entity in zip(spans(result), result["entities"], strict=True):
        expected = sum(p for p, x in (outer if span in best else inner) if span in x)
        assert entity["score"] == pytest.approx(expected, rel=1e-3)
    entropy = -sum(p * math.log(p) for p, _ in outer + inner)
    assert result["entropy"]["ner"] == pytest.approx(entropy, rel=1e-3)
    assert result["alternatives"][0]["entities"] == result["entities"]
    scores = sorted((p for p, _ in outer), reverse=True)
    assert [x["score"] for x in result["alternatives"]] == near(scores)


def _is_in(span, others):
    return any(start <= span[0] and span[1] <= stop for start, stop, _ in others)


def test_only_types_that_nested_in_training_nest(folder, tmp_path):
    assert head(folder)["nesting"]["pairs"] == [["ORG", "LOC", False], ["YEAR", "TIME", True]]
    changed = with_nesting(folder, tmp_path, {"pairs": [["ORG", "PER", False]]})
    assert named(Tagger.load(changed).tag([TEXT])[0]) == FOUND[::2]


def test_a_document_is_tagged_as_its_sentences_are(folder):
    (result,) = Tagger.load(folder).tag([" ".join([TEXT] * 100)])
    assert named(result) == FOUND * 100


def test_min_score_applies_to_each_entity(folder):
    tagger = Tagger.load(folder)
    scores = [entity["score"] for entity in tagger.tag([TEXT])[0]["entities"]]
    kept = tagger.tag([TEXT], min_score=sorted(scores)[1])[0]
    assert named(kept) == [x for x, score in zip(FOUND, scores, strict=True) if score > min(scores)]


@pytest.mark.parametrize("top_k", [None, 2])
def test_a_listed_entity_keeps_those_inside_it(folder, top_k):
    (result,) = Tagger.load(folder).tag([TEXT], entities={"New York library": "ORG"}, top_k=top_k)
    assert named(result) == FOUND
    assert result["entities"][0]["score"] == 1


@pytest.mark.parametrize("format", ["conll", "conllu", "doccano", "label-studio", "jsonl"])
def test_an_output_holds_them_though_its_first_text_has_none(folder, tmp_path, capsys, format):
    lines = f"Grace sees Oslo.\n{TEXT}\n".encode()
    out = run(capsys, "tag", folder, "--format", format, stdin=lines).out
    (tmp_path / "out").write_text(out, "utf-8")
    sentence = read(tmp_path / "out")[1]
    assert [(sentence.text[a:b], label) for a, b, label, _ in sentence.entities] == FOUND


def test_unknown_stretches_are_left_open_in_every_layer(tmp_path):
    made = toy.nested("en", 120)
    for index, sentence in enumerate(made):
        if index % 3 and any(entity.type == "ORG" for entity in sentence.entities):
            made[index] = Sentence.from_tokens(sentence.tokens, [(0, len(sentence.tokens), "?")])
    options = toy.QUICK | {"tasks": ["ner"], "dev": toy.nested("en", 20, seed=1), "epochs": 5}
    assert named(Tagger.train(made, tmp_path, **options).tag([TEXT])[0]) == FOUND


def of_types(path, made, types):
    labels = ([x[:3] for x in s.entities if x.type in types.split("+")] for s in made)
    records = ({"text": s.text, "label": own} for s, own in zip(made, labels, strict=True))
    path.write_text("\n".join(map(json.dumps, records)))
    return f"{path}:ner={types}"


@pytest.mark.parametrize("types", ["ORG+PER", "LOC+PER"])
def test_a_file_of_some_types_does_not_deny_those_inside_or_around(tmp_path, types):
    files = [toy.nested("en", 60), of_types(tmp_path / "a.jsonl", toy.nested("en", 300, 3), types)]
    options = toy.QUICK | {"tasks": ["ner"], "dev": toy.nested("en", 20, seed=1)}
    assert named(Tagger.train(files, tmp_path / "model", **options).tag([TEXT])[0]) == FOUND


@pytest.mark.parametrize("flat", [False, True])
def test_a_student_learns_them_from_raw_text(folder, tmp_path, flat):
    raw = [sentence.text for sentence in toy.sentences("en", 200, seed=3)]
    options = toy.QUICK | {"teacher": folder, "unlabelled": raw, "tasks": ["ner"], "flat": flat}
    student = Tagger.train([], tmp_path, **options)
    assert named(student.tag([TEXT])[0]) == (FOUND[::2] if flat else FOUND)


def test_a_flat_teacher_does_not_talk_its_student_out_of_them(tmp_path):
    made, options = toy.nested("en", 120), toy.QUICK | {"tasks": ["ner"]}
    Tagger.train(made, tmp_path / "teacher", flat=True, **options)
    raw = [sentence.text for sentence in toy.sentences("en", 600, seed=3)]
    options |= {"teacher": tmp_path / "teacher", "unlabelled": raw}
    assert named(Tagger.train(made, tmp_path / "student", **options).tag([TEXT])[0]) == FOUND


@pytest.mark.parametrize(
    ("old", "new"), [("A", "A"), ("A", "AB"), ("AB", "ABCD"), ("ABCDEFG",) * 2]
)
@pytest.mark.parametrize("layers", [1, 2])
def test_a_head_keeps_its_scores_when_it_gains_layers_and_types(old, new, layers):
    earlier = untrained(old, Nesting(layers), "cnn")
    model = Model(earlier.encoder, "char", {"ner": list(new)}, nesting=Nesting(3)).eval()
    model.inherit(earlier)
    batch = model.encoder.collate(model.encoder.prepare(["甲乙丙"]))
    before, after = (x.head("ner").projection(x.encoder(batch), batch) for x in (earlier, model))
    before = before.chunk(layers, 2)
    for own, expected in zip(after.chunk(3, 2), (before[0], before[-1], before[-1]), strict=True):
        torch.testing.assert_close(own[:, :, : expected.size(2)], expected)


def test_a_flat_model_learns_them_when_trained_further(tmp_path_factory, tmp_path):
    options = {"init_from": toy.model_folder(tmp_path_factory, "en"), "epochs": 6, "device": "cpu"}
    assert inner_recall(Tagger.train(toy.nested("en", 150), tmp_path, **options)) > 0.9


def test_they_outlast_training_on_a_new_type(folder, tmp_path):
    made = toy.nested("en", 100, seed=4)
    verbs = [
        Sentence.from_tokens(s.tokens, [(at := s.pos.index("VERB"), at + 1, "ACT")]) for s in made
    ]
    tagger = Tagger.train(verbs, tmp_path / "a", init_from=folder, epochs=4, device="cpu")
    assert named(tagger.tag([TEXT])[0]) == [*FOUND[:2], ("likes", "ACT"), FOUND[2]]
    with pytest.raises(InputError, match="would unlearn its nested entities"):
        Tagger.train(made, tmp_path / "b", init_from=folder, flat=True)


@pytest.mark.parametrize("change", [{"layers": 0}, {"layers": 3}, {"pairs": [["A", "B"]]}])
def test_a_wrong_nesting_is_damage(folder, tmp_path, change):
    with pytest.raises(InputError, match="is damaged"):
        Tagger.load(with_nesting(folder, tmp_path, change))
