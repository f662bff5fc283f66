"""Static vectors from a Hugging Face encoder."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from chaincrf import Tagger
from chaincrf.errors import InputError
from chaincrf.tagger.features.vector_rows import VectorRows
from chaincrf.tagger.network.encoders.fixed_vectors import FixedVectors, is_encoder
from chaincrf.tagger.network.encoders.static_vectors import _estimate
from chaincrf.tagger.network.storage import load_model
from chaincrf.tagger.predict.on_torch import TorchPredictor, predictor_of
from chaincrf.tagger.text.units import view_text
from tests.tagger import toy
from tests.tagger.network.encoders.tiny import KINDS, save_tiny


@pytest.mark.parametrize(
    ("word", "pieces"),
    [
        ("play", "play play play play"),
        ("PARIS", "Paris Paris Paris Paris"),
        ("playing", "play play ##ing ##ing"),
        ("re-play", "re - - play"),
        ("replayingss", "re ##play ##s ##s"),
        ("playé", "play play play play"),
        ("é", "none none none none"),
    ],
)
def test_a_word_is_spelt_with_its_longest_pieces(word, pieces):
    tokens = ["play", "Paris", "re", "-", "##play", "##ing", "##i", "##s"]
    (rows,) = VectorRows(tokens, pieces=True).find([word])
    assert [["none", *tokens][row] for row in rows] == pieces.split()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_tokenizer_gives_vectors_to_units_outside_the_text(kind, tmp_path):
    folder, cpu = str(save_tiny(kind, tmp_path)), torch.device("cpu")
    words = FixedVectors.make(folder, [["the", "new", "river"] * 20], "word", cpu, False)
    characters = FixedVectors.make(folder, ["北京 2008 年" * 9, "北京"], "char", cpu, False)
    for vectors, units in ((words, ["the", "then", "oak", "koa"]), (characters, "北京xy")):
        found = vectors(torch.from_numpy(vectors.find([units]))[None])[0]
        assert found.isfinite().all() and found.norm(dim=1).all() and torch.pdist(found).all()


def test_a_common_piece_gets_its_mean_and_one_outside_the_text_its_state_alone():
    torch.manual_seed(0)
    alone, means, counts = torch.randn(2000, 8), torch.randn(2000, 8), torch.arange(2000) % 2 * 500
    found = _estimate(alone, means * counts[:, None], counts)
    assert torch.cosine_similarity(found, means.where(counts[:, None] > 0, alone)).min() > 0.98


@pytest.mark.parametrize("language", ["zh", "en"])
def test_the_model_tags_natively_as_in_torch_and_without_transformers(tmp_path, language):
    bert, out = save_tiny("bert", tmp_path / "bert"), tmp_path / "model"
    (tmp_path / "raw").write_text("我在大学 the new year\n", "utf-8")
    options = {**toy.QUICK, "vectors": bert, "unlabelled": tmp_path / "raw"}
    Tagger.train(toy.sentences(language, 30), out, **options)
    model = load_model(out)
    assert model.head("ner").projection.of_vectors.abs().sum() > 0
    views = [view_text("他住 unheard-of 2008s 😀", model.unit)]
    ours, theirs = (x(model).emissions(views, model.tasks) for x in (predictor_of, TorchPredictor))
    for task in model.tasks:
        np.testing.assert_allclose(ours[task], theirs[task], atol=1e-4)
    code = (
        "import sys; sys.modules.update(torch=None, transformers=None, tokenizers=None);"
        f"from chaincrf import Tagger; Tagger.load({str(out)!r}).tag(['unheard 他'])"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_file_that_is_missing_is_not_looked_for_on_the_hub(tmp_path):
    assert is_encoder("google-bert/bert-base-chinese") and is_encoder(tmp_path)
    assert not any(map(is_encoder, ["glove.6B.txt", "data/cc.vec.gz", "./glove", tmp_path / "x"]))
    with pytest.raises(InputError, match="cannot read the vectors"):
        Tagger.train(toy.sentences("en", 9), tmp_path / "model", vectors="glove.txt")
