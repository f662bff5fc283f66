"""Adapters of the real PEFT."""

import peft
import pytest
import torch
from peft import AutoPeftModelForTokenClassification, LoraConfig, PeftModel, get_peft_model
from transformers import AutoModel, AutoModelForTokenClassification, Trainer, pipeline

from chaincrf.hf import CRFCollator, CRFForTokenClassification, CRFPipeline, create_optimizer
from tests.hf.toy import BIOES, arguments, batch, examples

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out", "error:PEFT has frozen")


def lora(**options):
    return LoraConfig(**{"task_type": "TOKEN_CLS"} | options)


def adapted(model):
    layers = (name for name, module in model.named_modules() if hasattr(module, "lora_A"))
    return {name.rpartition(".")[2] for name in layers}


def train(model, inputs):
    optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], 0.1)
    for _ in range(2):
        model.train()(**inputs).loss.backward()
        optimizer.step()
    return model.eval()


def assert_same_answers(model, other, inputs):
    torch.testing.assert_close(dict(model(**inputs)), dict(other(**inputs)), atol=1e-4, rtol=1e-4)


def test_the_default_targets_are_those_of_each_model_s_own_encoder(make):
    wanted = {"bert": {"query", "value"}, "no-specials": {"c_attn"}, "has-decoder": {"q", "v"}}
    models = {kind: make(kind, pooling="first")[0] for kind in wanted}
    assert {kind: adapted(get_peft_model(m, lora())) for kind, m in models.items()} == wanted
    with pytest.raises(ValueError, match="specify `target_modules`"):
        get_peft_model(make("pools")[0], lora())


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("bert", lora()),
        ("bert", lora(task_type=None)),
        ("bert", lora(target_modules=["query", "value"], modules_to_save=["crf"])),
        ("bert", lora(target_modules="all-linear")),
        ("bert", lora(target_modules=["key", "word_embeddings"])),
        ("bert", lora(target_modules=["key"], layers_to_transform=[0])),
        ("bert", lora(target_modules=r".*\.(query|dense)", exclude_modules=["output.dense"])),
        ("bert", peft.IA3Config(task_type="TOKEN_CLS")),
        ("no-specials", lora()),
        ("has-decoder", lora()),
    ],
)
def test_an_adapter_comes_back_with_its_crf(kind, config, make, encoder, tmp_path):
    base, tokenizer = make(kind, pooling="last")
    inputs, first = batch(base, tokenizer), base.crf.transitions.clone()
    model = train(get_peft_model(base, config), inputs)
    assert (model.crf.transitions - first).abs().max() > 0.1
    model.save_pretrained(tmp_path / "adapter")

    fresh = CRFForTokenClassification.from_encoder(encoder(kind), BIOES, pooling="last")
    loaded = PeftModel.from_pretrained(fresh, tmp_path / "adapter")
    assert_same_answers(loaded, model, inputs)
    loaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    assert_same_answers(AutoModel.from_pretrained(tmp_path / "merged"), model, inputs)


@pytest.mark.parametrize(
    ("kind", "load"),
    [
        ("bert", AutoPeftModelForTokenClassification.from_pretrained),
        ("has-decoder", AutoPeftModelForTokenClassification.from_pretrained),
        ("no-specials", AutoModelForTokenClassification.from_pretrained),
        ("bert", AutoModel.from_pretrained),
        ("bert", lambda folder: pipeline("ner", folder)),
    ],
)
def test_no_route_loads_an_adapter_into_a_model_with_no_crf(kind, load, make, tmp_path):
    get_peft_model(make(kind, pooling="first")[0], lora()).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="This adapter needs a CRF"):
        load(str(tmp_path))


@pytest.mark.parametrize(
    "auto", [AutoPeftModelForTokenClassification, AutoModelForTokenClassification]
)
def test_the_auto_classes_load_an_adapter_of_a_saved_model(auto, make, tmp_path):
    base, tokenizer = make()
    base.save_pretrained(tmp_path / "base")
    base, inputs = AutoModel.from_pretrained(tmp_path / "base"), batch(base, tokenizer)
    model = train(get_peft_model(base, lora(modules_to_save=["crf"])), inputs)
    model.save_pretrained(tmp_path / "adapter")
    assert_same_answers(auto.from_pretrained(tmp_path / "adapter"), model, inputs)


def test_an_adapter_without_a_crf_warns_in_training_and_needs_its_own_base(make, tmp_path):
    base, tokenizer = make()
    base.save_pretrained(tmp_path / "base")
    model = get_peft_model(AutoModel.from_pretrained(tmp_path / "base"), lora())
    with pytest.warns(UserWarning, match="modules_to_save"):
        train(model, batch(base, tokenizer)).save_pretrained(tmp_path / "adapter")
    with pytest.raises(ValueError, match="saved without its crf"):
        PeftModel.from_pretrained(base, tmp_path / "adapter")


@pytest.mark.parametrize(
    "other", [{"labels": ["NN", ")", "\\"]}, {"pooling": "first"}, {"unit": "char"}]
)
def test_an_adapter_is_not_loaded_under_other_settings(other, make, tmp_path):
    settings = {"labels": [")", "\\", "NN"], "pooling": "last"}
    get_peft_model(make(**settings)[0], lora()).save_pretrained(tmp_path)
    PeftModel.from_pretrained(make(**settings)[0], tmp_path)
    with pytest.raises(ValueError, match=r"'NN'\], unit='word', pooling='last'. This model has"):
        PeftModel.from_pretrained(make(**settings | other)[0], tmp_path)


@pytest.mark.filterwarnings("ignore:The PEFT config's `base_model_name_or_path` was renamed")
def test_the_user_s_config_still_serves_a_softmax_baseline(make, encoder):
    config = lora()
    get_peft_model(make()[0], config)
    baseline = AutoModelForTokenClassification.from_pretrained(encoder())
    assert adapted(get_peft_model(baseline, config)) == {"query", "value"}


def test_training_goes_on_from_a_saved_adapter(make, tmp_path):
    base, tokenizer = make()
    inputs = batch(base, tokenizer)
    model = train(get_peft_model(base, lora()), inputs)
    model.save_pretrained(tmp_path)
    loaded = PeftModel.from_pretrained(make()[0], tmp_path, is_trainable=True).eval()
    assert_same_answers(loaded, model, inputs)
    assert not torch.equal(train(loaded, inputs).crf.transitions, model.crf.transitions)


def test_the_adapters_of_transformers_itself_hold_the_crf(make, encoder, tmp_path):
    model, tokenizer = make()
    inputs, first = batch(model, tokenizer), model.crf.transitions.clone()
    model.add_adapter(lora())
    train(model, inputs).save_pretrained(tmp_path)
    fresh = CRFForTokenClassification.from_encoder(encoder(), BIOES)
    fresh.load_adapter(str(tmp_path))
    assert_same_answers(fresh, model, inputs)
    assert (fresh.crf.transitions - first).abs().max() > 0.1


def test_a_second_adapter_has_a_crf_of_its_own(make, encoder, tmp_path):
    base, tokenizer = make()
    model, inputs = get_peft_model(base, lora()), batch(base, tokenizer)
    model.add_adapter("second", lora(target_modules=["key"]))
    model.set_adapter("second")
    with pytest.warns(UserWarning, match='Add "crf" to modules_to_save'):
        train(model, inputs)
    model.add_adapter("third", lora(target_modules=["key"], modules_to_save=["crf"]))
    model.set_adapter("third")
    train(model, inputs).save_pretrained(tmp_path)
    assert_same_answers(PeftModel.from_pretrained(make()[0], tmp_path / "third"), model, inputs)
    with pytest.raises(ValueError, match="This adapter needs a CRF"):
        AutoPeftModelForTokenClassification.from_pretrained(tmp_path / "third")


def test_trainer_and_the_pipeline_take_an_adapted_model(make, tmp_path):
    base, tokenizer = make("no-specials", pooling="last")
    model, data = get_peft_model(base, lora()), examples(base, tokenizer)
    args = arguments(tmp_path, num_train_epochs=60, learning_rate=0.05)
    optimizers = create_optimizer(model, args, crf_lr=0.1), None
    trainer = Trainer(model, args, CRFCollator(tokenizer), data, optimizers=optimizers)
    trainer.train()
    result = trainer.predict(data)
    assert result.predictions.tolist() == result.label_ids.tolist()
    trainer.save_model()
    loaded = PeftModel.from_pretrained(make("no-specials", pooling="last")[0], tmp_path)
    found = CRFPipeline(loaded, tokenizer)("ada saw new york .")
    assert [(e["entity_group"], e["word"]) for e in found] == [("PER", "ada"), ("LOC", "new york")]
