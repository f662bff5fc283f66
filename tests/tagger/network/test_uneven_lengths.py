import pytest
import torch

from chaincrf.corpus import Corpus, Sentence
from chaincrf.errors import InputError
from chaincrf.tagger import Tagger
from chaincrf.tagger.datasets import Dataset
from chaincrf.tagger.network.encoders import build_encoder
from chaincrf.tagger.network.encoders.builtin import BuiltInEncoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.train.batches import TrainingSet
from chaincrf.tagger.train.examples import gather_examples
from chaincrf.tagger.train.optimizer import Optimizer
from chaincrf.tagger.train.plan import Plan
from tests.tagger import toy
from tests.tagger.network.encoders.tiny import save_tiny


def joined(sentences):
    tokens, spans, pos = [], [], []
    for sentence in sentences:
        spans += [(a + len(tokens), b + len(tokens), label) for a, b, label in sentence.spans()]
        tokens += sentence.tokens
        pos += sentence.pos
    return Sentence.from_tokens(tokens, spans, pos)


@pytest.mark.parametrize("encoder", ["bilstm", "cnn", "bert"])
@pytest.mark.parametrize(("language", "unit"), [("zh", "char"), ("en", "word")])
def test_a_sentences_loss_and_gradient_do_not_depend_on_its_batch(
    encoder, language, unit, tmp_path
):
    if encoder == "bert":
        save_tiny("bert", tmp_path)
        encoder = str(tmp_path)
    tasks = ("cws", "pos", "ner")[unit == "word" :]
    sentences = (*toy.sentences(language, 2), joined(toy.sentences(language, 60, seed=1)))
    plan = Plan(unit, tasks, [Dataset(Corpus(sentences), tasks)], [])
    examples = gather_examples(plan)
    torch.manual_seed(0)
    built = build_encoder(encoder, [e.view.units for e in examples], unit=unit, dropout=0)
    model = Model(built, unit, {task: plan.labels(task) for task in tasks}).train()
    for name, weight in model.named_parameters():
        if "weight_hh" in name:  # as training makes them: a gradient grows through a zero state
            torch.nn.init.normal_(weight, std=0.25)
    data = TrainingSet(examples, model)

    def loss_and_gradient(indices):
        model.zero_grad()
        loss = model(*data.collate(indices, model.device), 0.5).sum()
        loss.backward()
        used = [weight.grad.ravel() for weight in model.parameters() if weight.grad is not None]
        return loss.detach(), torch.cat(used)

    losses, gradients = zip(*(loss_and_gradient([index]) for index in range(3)), strict=True)
    loss, gradient = loss_and_gradient([0, 2, 1])
    torch.testing.assert_close(loss, sum(losses), rtol=1e-5, atol=0)
    # Against the short sentences' own size, which the long one's would otherwise hide.
    assert (gradient - sum(gradients)).norm() < 1e-2 * gradients[0].norm()


def test_short_sentences_train_beside_a_text_of_thousands_of_units(tmp_path, caplog):
    sentences = [*toy.sentences("zh", 40), joined(toy.sentences("zh", 500, seed=2))]
    dev = toy.sentences("zh", 20, seed=1)
    tagger = Tagger.train(sentences, tmp_path, dev=dev, tasks=["ner"], epochs=3, batch_size=8)
    assert tagger.evaluate(dev)["ner"]["f1"] > 0.8
    assert "overflowed" not in caplog.text


def overflow(monkeypatch, steps):
    clip, numbers = Optimizer.clip, iter(range(1000))
    monkeypatch.setattr(
        Optimizer, "clip", lambda s: torch.inf if next(numbers) in steps else clip(s)
    )


def test_a_rare_overflow_costs_its_step_alone(tmp_path, monkeypatch, caplog):
    overflow(monkeypatch, {1})
    Tagger.train(toy.sentences("en", 24), tmp_path, **toy.QUICK)
    assert caplog.text.count("a step is skipped: the gradient overflowed on") == 1


def test_constant_overflow_stops_the_run(tmp_path, monkeypatch):
    overflow(monkeypatch, range(1000))
    with pytest.raises(InputError, match=r"step 3: the gradient overflowed on \d texts"):
        Tagger.train(toy.sentences("en", 24), tmp_path, **toy.QUICK)


def exhaust_memory(*_):
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(("size", "remedy"), [(4, "Set `batch_size` below 4"), (1, "Split long")])
def test_running_out_of_memory_in_training_gives_the_remedy(tmp_path, monkeypatch, size, remedy):
    monkeypatch.setattr(Model, "forward", exhaust_memory)
    sentences = toy.sentences("en", 24)
    with pytest.raises(InputError, match=f"Out of memory while training on .* units .*{remedy}"):
        Tagger.train(sentences, tmp_path, dev=sentences, batch_size=size)


def test_running_out_of_memory_in_tagging_is_still_torchs_error(tmp_path_factory, monkeypatch):
    folder = toy.model_folder(tmp_path_factory, "zh")
    monkeypatch.setenv("CHAINCRF_BACKEND", "portable")
    tagger = Tagger.load(folder)
    monkeypatch.setattr(BuiltInEncoder, "collate", exhaust_memory)
    with pytest.raises(torch.cuda.OutOfMemoryError, match=r"up to 5 units\. Split long texts"):
        tagger.tag(["北京", "李华去上海"])
