import functools

import pytest
import torch
from transformers import AutoTokenizer

from chaincrf.hf import CRFForTokenClassification
from tests.hf.toy import BIOES
from tests.tagger.network.encoders.tiny import save_tiny


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A function from a kind of tiny encoder to its folder."""
    return functools.cache(lambda kind="bert": save_tiny(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture
def make(encoder):
    """A function that gives a model and its tokenizer. Its random head is far from uniform."""

    def make(kind="bert", labels=BIOES, **options):
        folder = encoder(kind)  # Making it draws random numbers, so it comes before the seed.
        torch.manual_seed(0)
        options.setdefault("pooling", "first")  # A causal encoder would warn.
        model = CRFForTokenClassification.from_encoder(folder, labels, **options)
        for weight in (model.classifier.weight, *model.crf.parameters()):
            torch.nn.init.normal_(weight, std=0.5)
        return model, AutoTokenizer.from_pretrained(folder)

    return make
