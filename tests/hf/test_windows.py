"""Texts that are longer than the encoder reads at once."""

import pytest
import torch
from transformers import AutoModelForTokenClassification, Trainer

from chaincrf.hf import CRFCollator, CRFPipeline, WordAligner
from tests.hf.toy import BIOES, arguments, examples
from tests.tagger.network.encoders.tiny import KINDS, WINDOW

WORDS = ["ada", "saw", "new", "york", "."] * 8
TAGS = ["S-PER", "O", "B-LOC", "E-LOC", "O"] * 8


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pooling", ["first", "last"])
def test_every_word_is_kept_and_tagged_as_the_pipeline_tags_it(kind, pooling, make):
    model, tokenizer = make(kind, pooling=pooling)
    tokenizer.model_max_length = WINDOW
    model.classifier.bias.data[0] = -99  # Every word is then in an entity.
    row = WordAligner(model, tokenizer)(WORDS, TAGS)
    assert [BIOES.labels[i] for i in row["labels"] if i != -100] == TAGS
    assert max(row["attention_mask"]) > 2
    tags = model(**{name: torch.tensor([values]) for name, values in row.items()}).tags
    spans = BIOES.spans(tags[tags != -100])
    [found] = CRFPipeline(model, tokenizer)(WORDS, is_split_into_words=True)
    assert spans and [(e["entity_group"], e["word"].split()) for e in found] == [
        (type_, WORDS[start:stop]) for start, stop, type_ in spans
    ]


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_of_long_and_short_texts_has_the_loss_and_gradient_of_each_alone(side, make):
    model, tokenizer = make(pooling="mean")
    tokenizer.padding_side = side
    align = WordAligner(model, tokenizer)
    rows = [*examples(model, tokenizer), align(WORDS, TAGS), align(WORDS[:15], TAGS[:15])]
    inputs = CRFCollator(tokenizer, pad_to_multiple_of=7)(rows)
    together = model(**inputs, num_items_in_batch=1, output_hidden_states=True)
    alone = sum(model(**CRFCollator(tokenizer)([row]), num_items_in_batch=1).loss for row in rows)
    results = [(x, torch.autograd.grad(x, [*model.parameters()])) for x in (together.loss, alone)]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
    assert together.hidden_states[0].shape[:2] == inputs["input_ids"].shape


def test_trainer_learns_a_long_text_and_predicts_one_row_for_it(make, tmp_path):
    model, tokenizer = make()
    data = [WordAligner(model, tokenizer)(WORDS, TAGS), examples(model, tokenizer)[0]]
    args = arguments(tmp_path, max_steps=40, learning_rate=0.009, per_device_eval_batch_size=1)
    trainer = Trainer(model, args, CRFCollator(tokenizer), data)
    trainer.train()
    long, short = trainer.predict(data).predictions
    assert [BIOES.labels[i] for i in long[long != -100]] == TAGS
    assert [BIOES.labels[i] for i in short[short != -100]] == TAGS[:5]


def test_a_model_that_reads_no_windows_is_refused_a_long_text(make, encoder):
    softmax = AutoModelForTokenClassification.from_pretrained(encoder())
    with pytest.raises(ValueError, match=r"reads 22\. Split it, or pass max_length"):
        WordAligner(softmax, make()[1])(WORDS)
