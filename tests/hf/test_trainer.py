"""The model under the stock Trainer."""

import pytest
import torch
from transformers import Trainer

from chaincrf.hf import CRFCollator, CRFForTokenClassification, CRFPipeline, create_optimizer
from tests.hf.toy import NO_DROPOUT, SENTENCES, arguments, batch, examples


def make_trainer(model, tokenizer, args, crf_lr=None, **options):
    optimizer = None if crf_lr is None else create_optimizer(model, args, crf_lr=crf_lr)
    data = examples(model, tokenizer)
    return Trainer(
        model, args, CRFCollator(tokenizer), data, optimizers=(optimizer, None), **options
    )


@pytest.mark.parametrize(("size", "steps"), [(4, 1), (2, 2), (1, 4)])
def test_accumulated_steps_follow_the_token_mean_of_the_whole_batch(size, steps, make, tmp_path):
    model, tokenizer = make(**NO_DROPOUT)
    loss = model(**batch(model, tokenizer)).loss
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    expected = [w.detach() - g for w, g in zip(model.parameters(), gradients, strict=True)]
    args = arguments(
        tmp_path,
        per_device_train_batch_size=size,
        gradient_accumulation_steps=steps,
        max_steps=1,
        optim="sgd",
        learning_rate=1.0,
        max_grad_norm=0,
    )
    if size == 2:
        model.activation_checkpointing_enable()
    result = make_trainer(model, tokenizer, args).train()
    assert result.training_loss == pytest.approx(loss.item(), rel=1e-5)
    torch.testing.assert_close(list(model.parameters()), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("bf16", [False, True])
def test_it_learns_and_compute_metrics_gets_the_viterbi_tags(bf16, make, tmp_path):
    model, tokenizer = make()
    args = arguments(
        tmp_path, max_steps=40, learning_rate=1e-2, bf16=bf16, per_device_eval_batch_size=3
    )
    trainer = make_trainer(
        model,
        tokenizer,
        args,
        crf_lr=0.1,
        compute_metrics=lambda result: {"same": (result.predictions == result.label_ids).mean()},
    )
    trainer.train()
    tag = CRFPipeline(model, tokenizer)
    assert [(e["word"], e["entity_group"]) for e in tag(SENTENCES[0][0])] == [
        ("ada", "PER"),
        ("new york", "LOC"),
    ]
    rows = trainer.train_dataset
    assert trainer.evaluate(rows)["eval_same"] == 1
    unlabelled = [{name: row[name] for name in row if name != "labels"} for row in rows]
    assert trainer.predict(unlabelled).predictions.tolist() == (
        batch(model, tokenizer)["labels"].tolist()
    )


def test_the_crf_moves_at_its_own_rate_and_is_not_decayed(make, tmp_path):
    model, tokenizer = make()
    before = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    args = arguments(tmp_path, max_steps=1, learning_rate=1e-3, weight_decay=0.5)
    make_trainer(model, tokenizer, args, crf_lr=0.25).train()
    moved = {name: (weight - before[name]).abs() for name, weight in model.named_parameters()}
    # Adam's first step is the learning rate itself, wherever there is a gradient.
    assert moved["crf.transitions"].max().item() == pytest.approx(0.25, rel=1e-3)
    assert moved["classifier.bias"].max().item() == pytest.approx(1e-3, rel=1e-3)
    assert moved["crf.transitions"][0, 2] == 0  # O to I-LOC is forbidden
    unseen = "encoder.embeddings.word_embeddings.weight"
    torch.testing.assert_close(moved[unseen][-1], 5e-4 * before[unseen][-1].abs())
    with pytest.raises(ValueError, match=r"holds no chaincrf\.CRF"):
        create_optimizer(model.encoder, args)


def test_weights_that_a_sharder_has_flattened_are_still_decayed(make, tmp_path):
    model, _ = make()
    matrices = {w for name, w in model.named_parameters() if w.dim() == 2 and "crf" not in name}
    for weight in model.parameters():
        weight.data = torch.empty(0)  # as under ZeRO-3
    groups = create_optimizer(model, arguments(tmp_path, weight_decay=0.5)).param_groups
    assert {w for group in groups if group["weight_decay"] for w in group["params"]} == matrices


@pytest.mark.parametrize("crf_lr", [None, 0.1])
def test_a_resumed_run_ends_where_a_whole_one_does(crf_lr, make, tmp_path):
    args = arguments(tmp_path, max_steps=4, save_strategy="steps", save_steps=2, learning_rate=1e-3)
    whole, resumed = (make_trainer(*make(), args, crf_lr=crf_lr) for _ in range(2))
    whole.train()
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())
    saved = CRFForTokenClassification.from_pretrained(tmp_path / "checkpoint-4")
    torch.testing.assert_close(saved.state_dict(), whole.model.state_dict())


def test_label_smoothing_is_refused_before_any_weight_changes(make, tmp_path):
    trainer = make_trainer(*make(), arguments(tmp_path, max_steps=1, label_smoothing_factor=0.1))
    with pytest.raises(ValueError, match="label_smoothing_factor"):
        trainer.train()
    torch.testing.assert_close(trainer.model.state_dict(), make()[0].state_dict(), rtol=0, atol=0)


def test_a_loss_function_that_uses_the_crf_trains_as_the_model_s_own_does(make, tmp_path):
    model, tokenizer = make()

    def loss(output, labels, num_items_in_batch):
        return model.crf.loss(output.logits, labels, reduction="sum") / num_items_in_batch

    args = arguments(tmp_path, max_steps=2)
    make_trainer(model, tokenizer, args, compute_loss_func=loss).train()
    (plain := make_trainer(*make(), args)).train()
    torch.testing.assert_close(model.state_dict(), plain.model.state_dict())
