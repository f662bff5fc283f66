"""Models that an earlier release wrote keep loading, and tag as they did."""

import gzip
import json
import pickle
from pathlib import Path

import pytest
from peft import PeftModel
from transformers import AutoModelForTokenClassification, AutoTokenizer, Trainer, pipeline

from chaincrf import TagSet
from chaincrf.hf import CRFCollator, CRFForTokenClassification, CRFPipeline, WordAligner
from tests.hf.toy import BIOES, arguments

SAVED = Path(__file__).parent / "saved"
# The tag set, unit, constrain_loss and classifier_dropout of each folder.
SETTINGS = {
    "v1-word": (TagSet.for_types(["LOC", "PER"], "BIOES"), "word", True, 0.1),
    "v1-char": (TagSet(["O", "B-LOC", "I-LOC"], "IOB1"), "char", False, 0.25),
}
V2 = json.loads((SAVED / "v2-expected.json").read_text("utf-8"))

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


def test_a_pickle_of_the_second_release_works_as_it_did():
    saved = pickle.loads(gzip.decompress((SAVED / "v2-word.pickle.gz").read_bytes()))
    then = expected("v1-word")
    inputs = saved["collator"]([saved["aligner"](then["words"], then["tags"])])
    assert saved["model"](**inputs).loss.item() == pytest.approx(V2["checkpoint"], abs=1e-4)
    entities = [e | {"score": pytest.approx(e["score"], abs=1e-4)} for e in V2["entities"]]
    assert saved["pipeline"]("ada saw new york") == entities


@pytest.fixture
def fresh():
    """A new model over the saved encoder, its collator, and one example."""
    model = CRFForTokenClassification.from_encoder(SAVED / "v1-word", BIOES, pooling="mean")
    tokenizer, then = AutoTokenizer.from_pretrained(SAVED / "v1-word"), expected("v1-word")
    example = WordAligner(model, tokenizer)(then["words"], then["tags"])
    return model, CRFCollator(tokenizer), [example]


def test_an_adapter_gives_the_loss_that_it_did(fresh):
    model, collate, data = fresh
    loss = PeftModel.from_pretrained(model, SAVED / "v2-adapter")(**collate(data)).loss
    assert loss.item() == pytest.approx(V2["adapter"], abs=1e-4)


def test_a_checkpoint_resumes_and_its_crf_then_learns_at_the_default_rate(fresh, tmp_path):
    model, collate, data = fresh
    saved = CRFForTokenClassification.from_pretrained(SAVED / "v2-checkpoint")
    assert saved(**collate(data)).loss.item() == pytest.approx(V2["checkpoint"], abs=1e-4)
    trainer = Trainer(model, arguments(tmp_path, max_steps=4, learning_rate=0.003), collate, data)
    trainer.train(resume_from_checkpoint=str(SAVED / "v2-checkpoint"))
    # The schedule's last two steps are a half and a quarter of the rate.
    moved = (model.crf.transitions - saved.crf.transitions).abs().max().item()
    assert moved == pytest.approx(0.0075, rel=0.05)
