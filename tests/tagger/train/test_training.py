import json
from dataclasses import replace

import pytest
import torch

from chaincrf.corpus import Entity
from chaincrf.errors import InputError
from chaincrf.tagger import Tagger
from chaincrf.tagger import evaluate as evaluation
from chaincrf.tagger.network.storage import load_model
from chaincrf.tagger.train import learner
from tests import pages
from tests.tagger import toy

TRAIN, DEV = toy.sentences("zh", 24), toy.sentences("zh", 8, seed=1)


def train(out, sentences=TRAIN, **options):
    """The weights of a short run."""
    Tagger.train(sentences, out, **{**toy.QUICK, "epochs": 1, "dev": DEV, **options})
    return load_model(out).state_dict()


def log(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def changed(first, second):
    return {name for name in first if not torch.equal(first[name], second[name])}


def script_dev_scores(monkeypatch, joints):
    scores, remaining = evaluation.Evaluation.scores, iter(joints)
    monkeypatch.setattr(
        evaluation.Evaluation, "scores", lambda s: scores(s) | {"joint": next(remaining)}
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return train(tmp_path_factory.mktemp("plain"))


def test_the_same_seed_gives_the_same_model_and_leaves_the_callers_seed_alone(plain, tmp_path):
    before = torch.manual_seed(123).get_state()
    assert not changed(plain, train(tmp_path))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "option",
    [
        {"seed": 1},
        {"lr": 1e-4},
        {"head_lr": 1e-4},
        {"adversarial": 0.7},
        {"miss_cost": 7.0},
        {"dropout": 0.01},
        {"batch_size": 5},
        {"loss_weights": {"ner": 5}},
        {"precision": "bfloat16"},
    ],
    ids=lambda option: next(iter(option)),
)
def test_each_option_reaches_the_weights(plain, tmp_path, option):
    weights = train(tmp_path, **option)
    assert changed(plain, weights)
    assert all(tensor.isfinite().all() for tensor in weights.values())


def test_the_encoder_the_heads_and_the_crfs_each_have_their_own_rate(tmp_path):
    start = train(tmp_path / "start")
    further = {"encoder": None, "init_from": tmp_path / "start", "lr": 0}
    moved = changed(start, train(tmp_path / "a", crf_lr_multiplier=0, **further))
    assert moved == {name for name in start if ".projection." in name}
    moved = changed(start, train(tmp_path / "b", **further))
    assert moved == {name for name in start if name.startswith("heads.")}


def test_fgm_steps_up_the_gradient_and_then_restores_the_table():
    table = torch.nn.Parameter(torch.tensor([1.0, 2.0]))
    table.grad = torch.tensor([3.0, -4.0])
    with learner._perturbed([table], 0.5):
        assert table.tolist() == pytest.approx([1.3, 1.6])
    assert table.tolist() == [1.0, 2.0]


def test_separate_corpora_train_one_model(tmp_path):
    made = toy.sentences("zh", 160)
    files = [
        toy.write_entities(tmp_path / "ner.txt", made[:80], by_character=True),
        toy.write_pos(tmp_path / "pos.conllu", made[80:]),
    ]
    tagger = Tagger.train(files, tmp_path / "model", **{**toy.QUICK, "epochs": 4})
    scores = tagger.evaluate(toy.sentences("zh", 30, seed=7))
    assert min(scores[task]["f1"] for task in ("cws", "pos", "ner")) > 0.9


def test_the_best_epoch_is_kept_and_patience_ends_the_run(tmp_path, monkeypatch):
    script_dev_scores(monkeypatch, [0, 0, 0, 0.5, 0.9, 0.3, 0.8, 1.0])
    tagger = Tagger.train(TRAIN[:8], tmp_path, dev=DEV, **{**toy.QUICK, "epochs": 9}, patience=2)
    monkeypatch.undo()
    records = log(tmp_path)
    assert [record["best"] for record in records] == [True] * 5 + [False] * 2
    assert json.loads((tmp_path / "model.json").read_text())["training"]["epoch"] == 5
    assert tagger.tag(["李华去上海"], top_k=2) == Tagger.load(tmp_path).tag(["李华去上海"], top_k=2)
    assert tagger.evaluate(DEV)["pos"]["f1"] == records[4]["dev"]["pos"]["f1"]


def test_the_log_has_a_line_an_epoch(tmp_path_factory):
    records = log(toy.model_folder(tmp_path_factory, "zh"))
    assert [(r["epoch"], r["step"]) for r in records] == [(n, 15 * n) for n in range(1, 7)]
    heads = [records[-1]["losses"][task] for task in ("cws", "pos", "ner")]
    assert records[-1]["loss"] == pytest.approx(sum(heads))
    assert records[-1]["loss"] < records[0]["loss"]
    assert records[-1]["lr"] < records[1]["lr"]
    assert records[-1]["joint"] == pytest.approx(1.5)


def test_a_diverging_run_stops_with_the_cause(tmp_path):
    with pytest.raises(InputError, match=r"epoch 1, at step \d.*(NaN|inf|overflowed).*Lower `lr`"):
        train(tmp_path, lr=1e30, head_lr=1e30)
    assert not (tmp_path / "model.json").exists()


def test_init_from_keeps_what_was_learned_and_takes_new_labels(tmp_path_factory, tmp_path, caplog):
    base = toy.model_folder(tmp_path_factory, "en")
    sentences = [
        replace(
            s, entities=tuple(e._replace(type=e.type.replace("LOC", "CITY")) for e in s.entities)
        )
        for s in toy.sentences("en", 16)
    ]
    options = {"init_from": base, "tasks": ["ner"], "epochs": 1, "lr": 0, "head_lr": 1e-9}
    tagger = Tagger.train(sentences, tmp_path, **options)
    assert load_model(tmp_path).head("ner").labels == ["LOC", "PER", "CITY"]
    assert tagger.evaluate(toy.sentences("en", 20, seed=3))["ner"]["f1"] == 1
    assert "the pos head of" in caplog.text


def test_pretrained_vectors_reach_the_encoder(tmp_path):
    (tmp_path / "vectors.txt").write_text("北 1 2 3\n京 4 5 6\n鑫 7 8 9\n", encoding="utf-8")
    train(tmp_path / "model", vectors=tmp_path / "vectors.txt")
    encoder = load_model(tmp_path / "model").encoder
    with torch.no_grad():
        listed, unknown, other = encoder(encoder.collate(encoder.prepare(["鑫", "淼", "焱"])))
    assert torch.allclose(unknown, other, atol=1e-6)
    assert not torch.allclose(listed, unknown, atol=1e-4)


def test_a_hugging_face_encoder_trains_and_tags_past_its_window(tmp_path):
    from tests.tagger.network.encoders.tiny import save_tiny  # the other tests need no transformers

    save_tiny("bert", tmp_path / "bert")
    train(tmp_path / "model", encoder=str(tmp_path / "bert"), adversarial=1.0)
    (tmp_path / "bert").rename(tmp_path / "gone")
    text = "王小明 2008 去北京😀。" * 20
    (result,) = Tagger.load(tmp_path / "model").tag([text])
    assert "".join(token["text"] for token in result["tokens"]) == text.replace(" ", "")


def test_entities_that_do_not_fit_the_units_are_reported(tmp_path, caplog):
    sentences = toy.sentences("en", 8)
    sentences[0] = replace(sentences[0], entities=(Entity(1, 2, "PER"),), line=7)
    train(tmp_path, sentences, dev=sentences)
    assert "are trained as whole: 1 (line 7)" in caplog.text


def test_a_model_is_not_overwritten_unasked(plain, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    first = train(tmp_path, seed=1)
    with pytest.raises(InputError, match=r"already holds a model.*overwrite"):
        train(tmp_path)
    assert not changed(first, load_model(tmp_path).state_dict())
    assert not changed(plain, train(tmp_path, overwrite=True))
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert len(log(tmp_path)) == 1


def test_the_manuals_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("train", "dev", "test")):
        toy.write_entities(tmp_path / f"{name}.conll", toy.sentences("en", 24, seed))
    pages.run("docs/tagger.md")
    shown = capsys.readouterr().out
    assert "('Ada Lovelace', 'PER', " in shown


@pytest.mark.parametrize(("suffix", "tasks"), [("", ["ner"]), (":ner", [])])
def test_fields_with_no_outside_tag_train_ner_when_asked(tmp_path, suffix, tasks):
    path = tmp_path / "addresses.conll"
    path.write_text("".join(f"{n} Number\nMain Street\nRoad Street\n\n" for n in range(40)))
    tagger = Tagger.train(f"{path}{suffix}", tmp_path / "model", dev=path, tasks=tasks, epochs=8)
    assert tagger.evaluate(path)["ner"]["types"]["Street"]["correct"] == 40
