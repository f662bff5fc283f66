"""A word's vector is its first piece's, its last piece's, or their mean."""

import pytest
import torch
from transformers import Trainer

from chaincrf.hf import CRFCollator, CRFForTokenClassification, WordAligner
from tests.hf.toy import SENTENCES, arguments, batch, examples

POOLS = {"first": lambda x: x[0], "last": lambda x: x[-1], "mean": lambda x: x.mean(0)}


@pytest.mark.parametrize("pooling", POOLS)
@pytest.mark.parametrize("side", ["right", "left"])
def test_emissions_and_gradients_are_those_of_the_pooled_vectors(pooling, side, make):
    model, tokenizer = make(pooling=pooling)
    tokenizer.padding_side = side
    inputs = batch(model, tokenizer)
    output = model(**inputs, output_hidden_states=True)
    vectors = []
    for (text, _), hidden, real in zip(
        SENTENCES, output.hidden_states[-1], inputs["attention_mask"], strict=True
    ):
        sizes = [len(tokenizer.tokenize(word)) for word in text.split()]
        vectors += map(POOLS[pooling], hidden[real == 1][1:-1].split(sizes))
    results = [
        (x, torch.autograd.grad(x.square().sum(), output.hidden_states[-1], retain_graph=True))
        for x in (output.logits[inputs["word_mask"]], model.classifier(torch.stack(vectors)))
    ]
    torch.testing.assert_close(*results)


def test_a_causal_encoder_tells_words_apart_only_by_their_last_piece(make):
    def emissions(model, tokenizer):
        inputs = CRFCollator(tokenizer)(list(map(WordAligner(model, tokenizer), [["xa"], ["xb"]])))
        return model(**inputs).logits[inputs["word_mask"]]

    with pytest.warns(UserWarning, match="causal.*pooling='last'"):
        torch.testing.assert_close(*emissions(*make("no-specials", pooling=None)))
    assert not torch.allclose(*emissions(*make("no-specials", pooling="last")), atol=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "pooling"), [("bert", None), ("has-decoder", None), ("no-specials", "first")]
)
def test_first_pieces_need_no_warning_otherwise(kind, pooling, make):
    assert make(kind, pooling=pooling)[0].config.pooling == "first"


def test_a_tokenizer_s_own_word_ids_will_do(make):
    model, tokenizer = make(pooling="mean")
    ours = WordAligner(model, tokenizer)(["ada", "bo"], ["S-PER", "O"])
    word_of_piece = tokenizer(["ada", "bo"], is_split_into_words=True).word_ids()
    theirs = {
        "input_ids": ours["input_ids"],
        "labels": ours["labels"],
        "word_of_piece": word_of_piece,
    }
    collate = CRFCollator(tokenizer)
    assert model(**collate([theirs])).loss == model(**collate([ours])).loss
    del theirs["word_of_piece"]
    with pytest.raises(ValueError, match="pooling='mean' needs word_of_piece"):
        model(**collate([theirs]))
    with pytest.raises(ValueError, match="pooling must be"):
        make(pooling="max")


def test_it_holds_under_trainer_and_after_saving(make, tmp_path):
    model, tokenizer = make(pooling="last")
    model.save_pretrained(tmp_path)
    loaded = CRFForTokenClassification.from_pretrained(tmp_path)
    trainer = Trainer(loaded, arguments(tmp_path), CRFCollator(tokenizer))
    found = trainer.predict(examples(loaded, tokenizer)).predictions
    assert found.tolist() == model(**batch(model, tokenizer)).tags.tolist()
