"""The model's forward pass, and its trips through save_pretrained."""

import copy
import json
import pickle
import sys

import pytest
import torch
import torchcrf
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForTokenClassification, AutoTokenizer

from chaincrf import TagSet
from chaincrf.hf import CRFConfig, CRFForTokenClassification, CRFPipeline
from tests.hf.toy import BIOES, batch
from tests.tagger.network.encoders.tiny import KINDS


def without(inputs, *names):
    return {name: value for name, value in inputs.items() if name not in names}


def assert_same_weights(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:where received a uint8")  # in pytorch-crf
def test_loss_and_tags_are_those_of_pytorch_crf_on_the_first_sub_words(make):
    model, tokenizer = make()
    inputs = batch(model, tokenizer)
    output = model(**inputs)

    oracle = torchcrf.CRF(len(BIOES), batch_first=True)
    names = "transitions", "start_transitions", "end_transitions"
    for name, allowed in zip(names, BIOES.allowed_moves(), strict=True):
        getattr(oracle, name).data = getattr(model.crf, name).where(torch.tensor(allowed), -1e4)
    total = 0
    for row, on in enumerate(inputs["word_mask"]):
        emissions = output.logits[row, on][None]
        total -= oracle(emissions, inputs["labels"][row, on][None])
        assert [output.tags[row, on].tolist()] == oracle.decode(emissions)
    torch.testing.assert_close(output.loss, total / inputs["word_mask"].sum())
    assert torch.equal(output.tags == -100, ~inputs["word_mask"])


def test_either_word_mask_or_labels_says_what_is_chained(make):
    model, tokenizer = make()
    inputs = batch(model, tokenizer)
    both = model(**inputs)
    by_labels, by_mask = model(**without(inputs, "word_mask")), model(**without(inputs, "labels"))
    assert by_labels.loss == both.loss and by_mask.loss is None
    assert torch.equal(by_labels.tags, both.tags) and torch.equal(by_mask.tags, both.tags)
    with pytest.raises(ValueError, match="needs word_mask or labels"):
        model(**without(inputs, "word_mask", "labels"))


def test_padding_is_not_chained_even_where_it_has_a_tag(make):
    model, tokenizer = make()
    inputs = without(batch(model, tokenizer), "word_mask")
    padded = inputs | {"labels": inputs["labels"].masked_fill(inputs["attention_mask"] == 0, 0)}
    assert model(**padded).loss == model(**inputs).loss
    with pytest.raises(ValueError, match="num_items_in_batch counts it"):
        model(**padded, num_items_in_batch=10)


def test_an_additive_attention_mask_does_not_turn_every_word_off(make):
    model, tokenizer = make()
    inputs = batch(model, tokenizer)
    with pytest.raises(ValueError, match="additive attention mask"):
        model(**inputs | {"attention_mask": (1 - inputs["attention_mask"]) * -10000.0})


def test_labels_that_do_not_fit_the_words_are_refused(make):
    model, tokenizer = make()
    inputs = batch(model, tokenizer)
    with pytest.raises(ValueError, match=r"labels has shape \(4, 3\)"):
        model(**inputs | {"labels": inputs["labels"][:, :3]})
    inputs["labels"][1, 1] = -100
    with pytest.raises(ValueError, match="on at row 1, position 1, but the label is -100"):
        model(**inputs)
    inputs["labels"][1, 1] = -101
    with pytest.raises(ValueError, match="tag -101 at row 1, position 1 is out of range"):
        model(**inputs)


@pytest.mark.filterwarnings("error")
def test_labels_that_get_no_constraints_by_mistake_say_so(make):
    labels = ["O", "B.PER", "I.PER"]
    with pytest.warns(UserWarning, match="forbid nothing"):
        make(labels=labels)
    assert make(labels=TagSet(labels, "none"))[0].tagset.scheme == "none"
    assert make(labels=["O", "I-PER"])[0].tagset.scheme == "IOB1"


def test_fillers_are_never_decoded_before_or_after_saving(make, tmp_path):
    model, tokenizer = make(labels=["[PAD]", "O", "PER-B", "PER-I", "PER-S", "X"])
    model.classifier.bias.data[[0, 4, 5]] = torch.tensor([99.0, 50.0, 99.0])
    model.save_pretrained(tmp_path)
    for each in (model, CRFForTokenClassification.from_pretrained(tmp_path)):
        found = CRFPipeline(each, tokenizer)("ada bo")
        assert [(e["entity_group"], e["word"]) for e in found] == [("PER", "ada"), ("PER", "bo")]


def test_a_recognised_scheme_is_saved_by_its_name(make, tmp_path):
    config = CRFConfig(make()[0].config.text_config, id2label=dict(enumerate(BIOES.labels)))
    CRFForTokenClassification(config).save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["scheme"] == "BIOES"


def test_words_with_nan_scores_do_not_pass_for_positions_off_the_chain(make):
    model, tokenizer = make()
    model.classifier.bias.data[0] = torch.nan
    inputs = batch(model, tokenizer)
    assert torch.equal(model(**inputs).tags, torch.where(inputs["word_mask"], -1, -100))


def test_new_labels_in_another_scheme_say_what_to_pass(make, tmp_path):
    make(labels=["O", "B-PER", "I-PER"])[0].save_pretrained(tmp_path)
    options = {"id2label": dict(enumerate(BIOES.labels)), "ignore_mismatched_sizes": True}
    with pytest.raises(ValueError, match="pass scheme='auto'"):
        CRFForTokenClassification.from_pretrained(tmp_path, **options)
    loaded = CRFForTokenClassification.from_pretrained(tmp_path, scheme="auto", **options)
    assert loaded.tagset == BIOES and 0 < loaded.crf.transitions.abs().max() <= 0.1


def test_a_batch_with_no_words_has_loss_zero(make):
    model, tokenizer = make()
    inputs = without(batch(model, tokenizer), "word_mask")
    inputs["labels"].fill_(-100)
    assert model(**inputs).loss == model(**inputs, num_items_in_batch=torch.tensor(0)).loss == 0


def test_outputs_are_tensors_and_training_does_not_decode(make):
    model, tokenizer = make(attn_implementation="eager")
    inputs = batch(model, tokenizer)
    assert list(model(**inputs)) == ["loss", "logits", "tags"]
    assert [type(part) for part in model(**inputs, return_dict=False)] == [torch.Tensor] * 3
    output = model.train()(**inputs, output_hidden_states=True, output_attentions=True)
    assert output.tags is None and len(output.hidden_states) == 2 and len(output.attentions) == 1


def test_from_encoder_keeps_the_pretrained_weights_and_trains_all_that_it_has(encoder):
    model = CRFForTokenClassification.from_encoder(encoder(), BIOES.labels)
    pretrained = AutoModel.from_pretrained(encoder(), add_pooling_layer=False)
    assert_same_weights(model.encoder, pretrained)
    assert 0 < model.crf.transitions.abs().max() <= 0.1
    model(**batch(model, AutoTokenizer.from_pretrained(encoder()))).loss.backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize("kind", KINDS)
def test_any_encoder_comes_back_whole(kind, make, tmp_path):
    model, tokenizer = make(kind)
    model.save_pretrained(tmp_path)
    loaded, report = CRFForTokenClassification.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert_same_weights(loaded, model)
    inputs = batch(model, tokenizer)
    torch.testing.assert_close(dict(loaded(**inputs)), dict(model(**inputs)))


@pytest.mark.parametrize("auto", [AutoModel, AutoModelForTokenClassification])
def test_the_auto_classes_load_the_crf_and_its_settings(auto, make, tmp_path):
    tagset = TagSet(["O", "B-PER", "I-PER"], "IOB1")
    model, tokenizer = make(labels=tagset, unit="char", constrain_loss=False)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    loaded = auto.from_pretrained(tmp_path)
    assert_same_weights(loaded, model)
    assert (loaded.tagset, loaded.config.unit, loaded.crf.constrain_loss) == (tagset, "char", False)
    wants_b = torch.tensor([[[0.0, 99.0, 50.0]]])
    assert loaded.crf.decode(wants_b) == [[2]]
    assert AutoTokenizer.from_pretrained(tmp_path).encode("ab") == tokenizer.encode("ab")


def test_bfloat16_comes_back_with_the_crf_in_float32(make, tmp_path):
    model, tokenizer = make()
    inputs = batch(model, tokenizer)
    model.save_pretrained(tmp_path / "wide")
    narrowed = CRFForTokenClassification.from_pretrained(tmp_path / "wide", dtype=torch.bfloat16)
    assert narrowed.encoder.dtype == narrowed.classifier.weight.dtype == torch.bfloat16
    assert_same_weights(narrowed.crf, model.crf)

    for narrow in (narrowed, model.bfloat16(), make(dtype=torch.bfloat16)[0]):
        narrow.save_pretrained(tmp_path / "narrow")
        loaded = CRFForTokenClassification.from_pretrained(tmp_path / "narrow")
        assert loaded.crf.transitions.dtype == torch.float32 and loaded.dtype == torch.bfloat16
        torch.testing.assert_close(dict(loaded(**inputs)), dict(narrow(**inputs)), rtol=0, atol=0)


def test_weights_that_a_checkpoint_lacks_are_drawn_and_the_others_kept(make, tmp_path):
    model, _ = make()
    model.save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    save_file(
        without(weights, "crf.transitions", "classifier.bias"), tmp_path / "model.safetensors"
    )
    loaded = CRFForTokenClassification.from_pretrained(tmp_path)
    assert 0.03 < loaded.crf.transitions.std() < 0.08 and not loaded.classifier.bias.any()
    assert torch.equal(loaded.crf.start_transitions, model.crf.start_transitions)
    assert torch.equal(loaded.classifier.weight, model.classifier.weight)


def test_a_saved_model_is_an_encoder_for_new_labels(make, tmp_path):
    model, _ = make()
    model.resize_token_embeddings(410, mean_resizing=False)
    model.save_pretrained(tmp_path)
    options = {"hidden_dropout_prob": 0.3, "dtype": torch.float32, "local_files_only": True}
    again = CRFForTokenClassification.from_encoder(tmp_path, ["NOUN", "VERB"], **options)
    assert again.encoder.embeddings.dropout.p == again.config.text_config.hidden_dropout_prob == 0.3
    assert_same_weights(again.encoder, model.encoder)
    assert again.tagset.scheme == "none" and again.config.text_config.vocab_size == 410


def test_copies_give_the_same_answers(make):
    model, tokenizer = make()
    inputs = batch(model, tokenizer)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        torch.testing.assert_close(dict(twin(**inputs)), dict(model(**inputs)))


def test_what_cannot_be_loaded_says_what_to_do(encoder, make, tmp_path):
    with pytest.raises(ValueError, match="from_encoder"):
        CRFForTokenClassification.from_pretrained(encoder())
    with pytest.raises(ValueError, match="unit must be"):
        make(unit="letter")
    make()[0].save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["text_config"]["model_type"] = "newer"
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=r"'newer'.*Upgrade transformers"):
        CRFForTokenClassification.from_pretrained(tmp_path)


def test_without_transformers_the_import_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.delitem(sys.modules, "chaincrf.hf")
    with pytest.raises(ImportError, match=r'pip install "\.\[hf\]"'):
        __import__("chaincrf.hf")
