"""The examples of docs/huggingface.md and examples/hf_ner.py, on a tiny encoder."""

import re
import runpy

import pytest
import torch

from tests.hf.toy import BIOES, SENTENCES
from tests.pages import ROOT, run

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument")


@pytest.fixture(scope="module")
def page(encoder, tmp_path_factory):
    """The names that the page's examples define, after running them all."""
    name, folder = '"google-bert/bert-base-cased"', repr(str(encoder()))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("page"))
        return run("docs/huggingface.md", lambda x: x.replace(name, folder), __name__=__name__)


def test_the_recipe_draws_a_new_crf(page, encoder):
    # Memory that is never written holds NaN in this mode, and not whatever was there.
    torch.use_deterministic_algorithms(True)
    try:
        model = page["BertCRF"].from_pretrained(encoder(), id2label=dict(enumerate(BIOES.labels)))
    finally:
        torch.use_deterministic_algorithms(False)
    for weight in model.crf.parameters():
        assert 0.03 < weight.abs().max() <= 0.1
    assert BIOES.illegal_moves(model.crf.decode(9 * torch.randn(1, 99, len(BIOES)))[0]) == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_recipe_keeps_a_trained_crf(dtype, page, encoder, tmp_path):
    model = page["BertCRF"].from_pretrained(encoder(), id2label=dict(enumerate(BIOES.labels)))
    torch.nn.init.normal_(model.crf.transitions)
    model.save_pretrained(tmp_path)
    loaded = page["BertCRF"].from_pretrained(tmp_path, dtype=dtype)
    torch.testing.assert_close(loaded.crf.state_dict(), model.crf.state_dict(), rtol=0, atol=0)
    ids, labels = torch.tensor([[0, 5, 6, 7, 2]]), torch.tensor([[-100, 1, -100, 3, -100]])
    assert loaded(ids, labels=labels)["loss"].isfinite()


def test_a_model_of_one_s_own_moves_into_the_ready_one(page):
    ids, labels = torch.tensor([[0, 5, 6, 7, 2]]), torch.tensor([[-100, 1, -100, 3, -100]])
    own, ready = page["own"](ids, labels=labels), page["ready"](ids, labels=labels)
    torch.testing.assert_close((ready.logits, 2 * ready.loss), (own["logits"], own["loss"]))


def test_the_example_trains_and_times_both_heads(encoder, tmp_path, capsys):
    lines = []
    for text, spans in SENTENCES:
        words = text.split()
        lines += [*map(" ".join, zip(words, BIOES.tags(spans, len(words)), strict=True)), ""]
    (corpus := tmp_path / "toy.conll").write_text("\n".join(lines))
    main = runpy.run_path(str(ROOT / "examples/hf_ner.py"))["main"]
    common = [*[str(corpus)] * 2, "--encoder", str(encoder()), "--out", str(tmp_path / "model")]
    for head in ("crf", "softmax"):
        main([*common, "--head", head, "--epochs", "40", "--lr", "0.01"])
        assert "test: precision 100.0, recall 100.0, f1 100.0, 0 illegal" in capsys.readouterr().out
    main([*common, "--time", "2", "--freeze", "1"])
    assert re.search(r"crf: \d+ ms a step\nsoftmax: \d+ ms a step", capsys.readouterr().out)
