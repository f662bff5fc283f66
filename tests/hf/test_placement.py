"""Models that are quantised, offloaded, or spread over several devices."""

import pytest
import torch
from transformers import Trainer
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from chaincrf.hf import CRFForTokenClassification
from tests.hf.toy import arguments, batch


@register_quantization_config("marking")
class MarkingConfig(QuantizationConfigMixin):
    def __init__(self, **_):
        self.quant_method = "marking"


@register_quantizer("marking")
class Marking(HfQuantizer):
    """It chooses its layers and notes its work as bitsandbytes does, but changes no weight."""

    is_trainable = True

    def is_serializable(self):
        return True

    def _process_model_before_weight_loading(self, model, **_):
        spared = self.get_modules_to_not_convert(model, None, model._keep_in_fp32_modules)
        model.is_loaded_in_4bit = True
        for name, module in model.named_modules():
            module.is_marked = isinstance(module, torch.nn.Linear) and name not in spared


def marked(model):
    return {name for name, module in model.named_modules() if getattr(module, "is_marked", False)}


@pytest.mark.parametrize("kind", ["bert", "has-decoder"])
def test_trainer_and_peft_see_that_the_encoder_is_quantised(kind, make, tmp_path):
    model, _ = make(kind, quantization_config=MarkingConfig())
    assert model.is_loaded_in_4bit  # PEFT chooses its layers by this
    with pytest.raises(ValueError, match="purely quantized"):
        Trainer(model, arguments(tmp_path))


def test_a_quantised_encoder_comes_back_under_a_plain_head(make, tmp_path):
    model, tokenizer = make(quantization_config=MarkingConfig(), dtype=torch.float16)
    model.save_pretrained(tmp_path)
    loaded, inputs = CRFForTokenClassification.from_pretrained(tmp_path), batch(model, tokenizer)
    assert marked(loaded) == marked(model) != set()
    assert torch.equal(loaded(**inputs).logits, model(**inputs).logits)


@pytest.mark.filterwarnings("ignore:Attempting to save a model with offloaded modules")
def test_an_offloaded_encoder_runs_and_is_saved(make, tmp_path):
    places = {"embeddings": "disk", "encoder": "cpu"}
    model, tokenizer = make(device_map=places, offload_folder=tmp_path / "offloaded")
    assert model.hf_device_map == places  # or Trainer would move it to one device
    model.save_pretrained(tmp_path)
    loaded, inputs = CRFForTokenClassification.from_pretrained(tmp_path), batch(model, tokenizer)
    torch.testing.assert_close(dict(loaded(**inputs)), dict(model(**inputs)))


def test_the_head_may_lie_on_another_device_than_the_inputs(make):
    model, tokenizer = make(pooling="mean")
    inputs = batch(model, tokenizer)
    # As `device_map` does it, with the meta device for a second GPU.
    model.classifier.to("meta").register_forward_pre_hook(lambda _, given: given[0].to("meta"))
    model.crf.to("meta").validate = False
    output = model(**inputs)
    assert output.loss.is_meta and output.tags.is_meta
    assert output.tags.shape == inputs["labels"].shape
