"""The CRF's learning rate when the user has not chosen one."""

import copy
import pickle

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import Trainer

from chaincrf.hf import CRFCollator, CRFForTokenClassification, create_optimizer
from tests.hf.toy import NO_DROPOUT, arguments, batch, examples


def first_step(model, tokenizer, optimizer):
    """How far the transitions and the classifier move: for Adam, their learning rates."""
    weights = model.crf.transitions, model.classifier.bias
    before = [weight.detach().clone() for weight in weights]
    model(**batch(model, tokenizer)).loss.backward()
    optimizer.step()
    return [(new - old).abs().max().item() for new, old in zip(weights, before, strict=True)]


@pytest.mark.parametrize(
    "options",
    [
        {"weight_decay": 0.1, "max_grad_norm": 0.1, "warmup_steps": 2},
        {"optim": "sgd"},
        {"optim": "adafactor"},
    ],
)
def test_trainer_s_own_optimizer_takes_the_steps_of_create_optimizer(options, make, tmp_path):
    args = arguments(tmp_path, max_steps=4, **options)
    model, tokenizer = make(**NO_DROPOUT)
    given = {"data_collator": CRFCollator(tokenizer), "train_dataset": examples(model, tokenizer)}
    Trainer(model, args, optimizers=(create_optimizer(model, args), None), **given).train()
    stock = Trainer(args=args, model_init=lambda: make(**NO_DROPOUT)[0], **given)
    stock.train()
    for part in ("crf", "classifier"):
        weights = (getattr(each, part).state_dict() for each in (stock.model, model))
        torch.testing.assert_close(*weights, rtol=0, atol=1e-6)


def reloaded(model, folder):
    model.save_pretrained(folder)
    return CRFForTokenClassification.from_pretrained(folder)


@pytest.mark.parametrize(
    "derive",
    [
        reloaded,
        lambda model, _: copy.deepcopy(model),
        lambda model, _: pickle.loads(pickle.dumps(model)),
        lambda model, _: get_peft_model(model, LoraConfig(task_type="TOKEN_CLS")),
    ],
)
def test_copies_and_adapters_have_the_default_rate(derive, make, tmp_path):
    model, tokenizer = make()
    model = derive(model, tmp_path)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    assert first_step(model, tokenizer, optimizer) == pytest.approx([1e-2, 1e-4], rel=0.01)


def test_assigned_transitions_keep_their_values_and_the_default_rate(make):
    model, tokenizer = make()
    model.crf.transitions = torch.nn.Parameter(torch.ones(9, 9))
    assert (model.state_dict()["crf.transitions"] == 1).all()
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    assert first_step(model, tokenizer, optimizer) == pytest.approx([1e-2, 1e-4], rel=0.01)


def test_a_rate_that_the_user_chose_is_kept(make, tmp_path):
    def by_create_optimizer(model):
        return create_optimizer(model, arguments(tmp_path, learning_rate=1e-3), crf_lr=1e-3)

    def for_the_head(model):
        head = {"params": [*model.classifier.parameters(), *model.crf.parameters()], "lr": 1e-3}
        return torch.optim.Adam([{"params": model.encoder.parameters()}, head], 1e-5)

    def high(model):
        return torch.optim.Adam(model.parameters(), 0.1)

    for optimizer, rate in ((by_create_optimizer, 1e-3), (for_the_head, 1e-3), (high, 0.1)):
        model, tokenizer = make()
        assert first_step(model, tokenizer, optimizer(model)) == pytest.approx([rate] * 2, rel=0.01)


def test_an_optimizer_keeps_its_groups_and_its_counters_even_if_it_is_interrupted(make):
    class Counting(torch.optim.Optimizer):
        steps = 0

        def step(self):
            if self.steps == 2:
                raise KeyboardInterrupt
            self.steps += 1
            for group in self.param_groups:
                group["count"] += 1

    model, _ = make()
    optimizer = Counting(model.parameters(), {"lr": 1e-4, "count": 0})
    before = optimizer.state_dict()["param_groups"][0]
    optimizer.step()
    optimizer.step()
    with pytest.raises(KeyboardInterrupt):
        optimizer.step()
    assert optimizer.state_dict()["param_groups"] == [before | {"count": 2}]


def test_another_model_s_optimizer_is_searched_only_until_it_gains_a_group(make):
    class Weights(list):
        searches = 0

        def __iter__(self):
            self.searches += 1
            return super().__iter__()

    class Recording(torch.optim.Optimizer):
        def step(self):
            self.rates = [group["lr"] for group in self.param_groups]

    model, _ = make()
    optimizer = Recording(torch.nn.Linear(2, 2).parameters(), {"lr": 1e-4})
    weights = optimizer.param_groups[0]["params"] = Weights(optimizer.param_groups[0]["params"])
    for _ in range(3):
        optimizer.step()
    assert (weights.searches, optimizer.rates) == (1, [1e-4])
    optimizer.add_param_group({"params": model.parameters()})
    optimizer.step()
    assert optimizer.rates == [1e-4, 1e-4, 1e-2]


def test_an_optimizer_that_wraps_another_has_the_default_rate(make):
    class Wrapper(torch.optim.Optimizer):
        """It passes its rates on as ZeroRedundancyOptimizer does."""

        def step(self):
            for own, inner in zip(self.param_groups, self.inner.param_groups, strict=True):
                inner["lr"] = own["lr"]
            self.inner.step()

    model, tokenizer = make()
    optimizer = Wrapper(model.parameters(), {"lr": 1e-4})
    optimizer.inner = torch.optim.Adam(model.parameters(), 1e-4)
    assert first_step(model, tokenizer, optimizer) == pytest.approx([1e-2, 1e-4], rel=0.01)
