"""Tiny taggers and their exports, each made once. No test may change them."""

from functools import cache

import pytest

from chaincrf import Tagger
from tests.tagger import toy

pytest.importorskip("transformers")
pytest.importorskip("onnxscript")

from tests.tagger.network.encoders.tiny import save_tiny


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A function from a kind of encoder and a language to a model's folder."""

    @cache
    def train(kind="bert", language="zh"):
        folder = tmp_path_factory.mktemp(f"{kind}-{language}")
        options = {"epochs": 3, "batch_size": 8, "lr": 5e-3, "head_lr": 2e-2, "device": "cpu"}
        encoder, data = save_tiny(kind, folder / "encoder"), toy.sentences(language, 64)
        Tagger.train(data, folder / "model", dev=data[:8], encoder=encoder, **options)
        return folder / "model"

    return train


@pytest.fixture(scope="session")
def in_float32(trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("float32")
    Tagger.load(trained()).export(out)
    return out


@pytest.fixture(scope="session")
def in_int8(in_float32, tmp_path_factory):
    out = tmp_path_factory.mktemp("int8")
    Tagger.load(in_float32).export(out, precision="int8")
    return out
