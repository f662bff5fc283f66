"""Models that an earlier release wrote keep loading, and tag as they did."""

import gzip
import json
import pickle
from pathlib import Path

import pytest
from transformers import AutoModelForTokenClassification, AutoTokenizer, pipeline

from chaincrf import TagSet
from chaincrf.hf import CRFCollator, CRFForTokenClassification, CRFPipeline, WordAligner

SAVED = Path(__file__).parent / "saved"
# The tag set, unit, constrain_loss and classifier_dropout of each folder.
SETTINGS = {
    "v1-word": (TagSet.for_types(["LOC", "PER"], "BIOES"), "word", True, 0.1),
    "v1-char": (TagSet(["O", "B-LOC", "I-LOC"], "IOB1"), "char", False, 0.25),
}

every_model = pytest.mark.parametrize("name", SETTINGS)


def expected(name):
    return json.loads((SAVED / name / "expected.json").read_text("utf-8"))


@every_model
def test_every_weight_and_setting_is_read(name):
    model, report = AutoModelForTokenClassification.from_pretrained(
        SAVED / name, output_loading_info=True
    )
    assert not any(report.values())
    found = model.tagset, model.config.unit, model.crf.constrain_loss, model.dropout.p
    assert found == SETTINGS[name]


@every_model
def test_it_tags_as_it_did(name):
    tag = pipeline("ner", SAVED / name, pipeline_class=CRFPipeline, device="cpu")
    for text, entities in expected(name)["entities"].items():
        assert tag(text) == [e | {"score": pytest.approx(e["score"], abs=1e-4)} for e in entities]


@every_model
def test_its_loss_is_what_it_was(name):
    model = CRFForTokenClassification.from_pretrained(SAVED / name)
    tokenizer = AutoTokenizer.from_pretrained(SAVED / name)
    then = expected(name)
    inputs = CRFCollator(tokenizer)([WordAligner(model, tokenizer)(then["words"], then["tags"])])
    assert model(**inputs).loss.item() == pytest.approx(then["loss"], abs=1e-4)


def test_a_pickled_model_aligner_collator_and_pipeline_work_as_they_did():
    saved = pickle.loads(gzip.decompress((SAVED / "v1-word.pickle.gz").read_bytes()))
    then = expected("v1-word")
    inputs = saved["collator"]([saved["aligner"](then["words"], then["tags"])])
    assert saved["model"](**inputs).loss.item() == pytest.approx(then["loss"], abs=1e-4)
    for text, entities in then["entities"].items():
        found = saved["pipeline"](text)
        assert found == [e | {"score": pytest.approx(e["score"], abs=1e-4)} for e in entities]
