"""Tests on a device like MPS. `test_devices.py` runs them, in a process of their own."""

import pytest
import torch

from tests.tagger.network.stand_in import DEVICE  # isort: skip

from chaincrf import LinearChain
from chaincrf.corpus import Sentence
from chaincrf.tagger import Tagger
from chaincrf.tagger.train.loop import Loop
from tests.engine.oracle import random_case

MADE = [
    Sentence.from_tokens(["去", "上海"], [(1, 2, "LOC")], ["VERB", "PROPN"]),
    Sentence.from_tokens(["书", "好"], [], ["NOUN", "ADJ"]),
]
TEXTS = ["去上海", "", "书"]


def train(out, device=DEVICE, **options):
    return Tagger.train(MADE, out, dev=MADE, device=device, epochs=2, batch_size=8, **options)


@pytest.mark.parametrize("encoder", ["linear", "cnn", "bilstm"])
def test_training_and_tagging_agree_with_the_cpu(encoder, tmp_path):
    options = {"encoder": encoder, "dropout": 0, "lexicon": {"上海": "LOC"}}
    train(tmp_path / "device", **options)
    on_cpu = train(tmp_path / "cpu", "cpu", **options)
    taggers = Tagger.load(tmp_path / "device", device=DEVICE), on_cpu
    ours, theirs = (x.tag(TEXTS, entropy=True, lexicon={"去上": "LOC"}) for x in taggers)
    assert ours[0]["entropy"] == pytest.approx(theirs[0]["entropy"], rel=1e-3)
    assert [t["text"] for t in ours[0]["tokens"]] == [t["text"] for t in theirs[0]["tokens"]]


def test_a_student_resumes(tmp_path, monkeypatch):
    train(tmp_path / "teacher", "cpu", encoder="linear")
    (tmp_path / "raw.txt").write_text("上海好\n好书\n", encoding="utf-8")
    options = {"teacher": tmp_path / "teacher", "unlabelled": tmp_path / "raw.txt"}
    options |= {"encoder": "cnn", "tasks": "ner", "adversarial": 0.5}
    train(tmp_path / "unbroken", **options)
    close_epoch = Loop._close_epoch

    def stop_after(*arguments):
        close_epoch(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_close_epoch", stop_after)
        train(tmp_path / "broken", **options)
    train(tmp_path / "broken", resume=True, **options)
    assert len({(tmp_path / x / "model.json").read_bytes() for x in ("broken", "unbroken")}) == 1


def test_the_layer_needs_no_float64():
    case = random_case(3, 12, 5, scale=5, holes=0.2)
    tags = case.random_tags()

    def answers(device, dtype):
        scores = [part.detach().to(device, dtype).requires_grad_() for part in case.scores]
        mask = case.mask.to(device)
        chain = LinearChain(*scores, mask=mask)
        values = [
            *(chain.log_prob(tags.to(device)), chain.marginals().square(), chain.entropy()),
            chain.kl(LinearChain(scores[0] / 2, *scores[1:], mask=mask)),
        ]
        values += torch.autograd.grad(sum(value.sum() for value in values), scores)
        assert chain.sample(2).ge(0).eq(mask[:, None]).all()
        return [value.cpu().float() for value in (*values, *chain.top_k(3), *chain.viterbi())]

    ours, exact = answers(DEVICE, torch.float32), answers("cpu", torch.float64)
    torch.testing.assert_close(ours, exact, rtol=1e-4, atol=1e-4)
