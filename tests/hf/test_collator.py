"""CRFCollator."""

import pytest
import torch

from chaincrf.hf import CRFCollator
from tests.hf.toy import examples


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_collator_pads_everything_on_the_tokenizer_s_side(side, make):
    model, tokenizer = make()
    tokenizer.padding_side = side
    rows = examples(model, tokenizer)
    batch = CRFCollator(tokenizer, pad_to_multiple_of=8)(rows)
    assert {value.shape for value in batch.values()} == {(4, 24)}
    assert torch.equal(batch["word_mask"], batch["labels"] != -100)
    for index, row in enumerate(rows):
        real = batch["attention_mask"][index] == 1
        assert {name: batch[name][index, real].tolist() for name in row} == row


def test_the_collator_takes_labels_off_later_sub_words_and_refuses_word_labels(make):
    collate = CRFCollator(make()[1])
    row = {"input_ids": [0, 5, 6, 2], "word_mask": [0, 1, 0, 0], "labels": [0, 4, 4, 0]}
    assert collate([row])["labels"].tolist() == [[-100, 4, -100, -100]]
    with pytest.raises(ValueError, match="1 values in labels for 4 sub-words"):
        collate([row | {"labels": [4]}])


@pytest.mark.parametrize("side", ["left", "right"])
def test_further_label_columns_are_padded_and_masked_as_labels_are(side, make):
    model, tokenizer = make()
    tokenizer.padding_side = side
    rows = examples(model, tokenizer)
    for number, row in enumerate(rows):
        row |= {"pos_labels": torch.full([len(row["labels"])], 7), "intent_label": number}
    batch = CRFCollator(tokenizer)(rows)
    assert torch.equal(batch["pos_labels"], torch.where(batch["word_mask"], 7, -100))
    assert batch["intent_label"].tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="2 values in pos_labels"):
        CRFCollator(tokenizer)([rows[1] | {"pos_labels": [7, 7]}])


@pytest.mark.parametrize("name", ["labels", "word_mask"])
@pytest.mark.parametrize("lacking", [0, 1])
def test_what_only_some_examples_have_is_refused(name, lacking, make):
    model, tokenizer = make()
    rows = examples(model, tokenizer)
    del rows[lacking][name]
    with pytest.raises(ValueError, match=f"only 3 of the batch's 4 examples have {name}"):
        CRFCollator(tokenizer)(rows)
