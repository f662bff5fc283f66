import pytest
import torch
from torch import nn

from chaincrf.errors import InputError
from chaincrf.tagger.features.recipe import Table
from chaincrf.tagger.features.templates import Features, Template
from chaincrf.tagger.network.encoders import build_encoder, load_encoder
from chaincrf.tagger.network.encoders.bilstm_cnn import BiLstm, Dropout
from chaincrf.tagger.network.encoders.embeddings import FeatureSum

TEXT = {
    "char": ["我在北京工作", "他", "北京 is 2008年的主办城市,我在那里。"] * 2,
    "word": [s.split() for s in ("I work in Paris .", "Hi", "She said in 2008 that I work")] * 2,
}
UNSEEN = {"char": "龘😀我", "word": ["Zzyzx", "😀", "work"]}

every_encoder = pytest.mark.parametrize("name", ["bilstm", "cnn"])
every_unit = pytest.mark.parametrize("unit", ["char", "word"])


class Network(nn.Module):
    def __init__(self, encoder, num_tags=5):
        super().__init__()
        self.encoder, self.projection = encoder, encoder.projection(num_tags)

    def forward(self, sentences):
        batch = self.encoder.collate(self.encoder.prepare(sentences))
        return self.projection(self.encoder(batch), batch)


def build(name, unit, num_tags=5, **options):
    """With every weight random: the linear expert starts at zero, which would hide its faults."""
    torch.manual_seed(0)
    network = Network(build_encoder(name, TEXT[unit], unit=unit, **options), num_tags)
    for parameter in network.projection.parameters():
        nn.init.normal_(parameter, std=0.3)
    return network.eval()


def auxiliary_loss(encoder, sentences):
    batch = encoder.collate(encoder.prepare(sentences))
    return encoder.auxiliary_loss(encoder(batch), batch)


@every_encoder
@every_unit
def test_a_sentence_scores_the_same_alone_as_in_a_padded_batch(name, unit):
    network = build(name, unit)
    sentences = [*TEXT[unit][:3], UNSEEN[unit]]
    together = network(sentences)
    assert together.isfinite().all()
    for row, sentence in zip(together, sentences, strict=True):
        torch.testing.assert_close(row[: len(sentence)], network([sentence])[0])


@every_encoder
def test_a_unit_sees_context_on_both_sides(name):
    encoder = build(name, "char").encoder
    hidden = encoder(
        encoder.collate(encoder.prepare(["我在北京工作他", "他在北京工作他", "我在北京工作我"]))
    )
    assert not torch.allclose(hidden[0, 3], hidden[1, 3])
    assert not torch.allclose(hidden[0, 3], hidden[2, 3])


def test_the_lstm_of_a_cpu_equals_the_packed_one_of_a_gpu():
    lstm, x = BiLstm(3, 8), torch.randn(3, 5, 3)
    mask = torch.arange(5) < torch.tensor([3, 5, 1])[:, None]
    torch.testing.assert_close(lstm.mirrored(x, mask)[mask], lstm.packed(x, mask)[mask])


@every_encoder
@every_unit
def test_a_loaded_encoder_scores_as_the_saved_one(name, unit, tmp_path):
    network = build(name, unit)
    network.encoder.save(tmp_path)
    loaded = Network(load_encoder(network.encoder.kind, tmp_path)).eval()
    loaded.load_state_dict(network.state_dict())
    sentences = [*TEXT[unit], UNSEEN[unit]]
    assert torch.equal(loaded(sentences), network(sentences))
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


@every_encoder
@pytest.mark.parametrize("num_tags", [5, 70])
def test_every_parameter_gets_a_dense_gradient(name, num_tags):
    """AdamW, clipping and DistributedDataParallel all need this."""
    network = build(name, "word", num_tags).train()
    emissions = network(TEXT["word"])
    assert emissions.shape == (6, 7, num_tags)
    (emissions.square().sum() + auxiliary_loss(network.encoder, TEXT["word"])).backward()
    for key, parameter in network.named_parameters():
        assert parameter.grad.layout == torch.strided, key
        assert parameter.grad.any(), key
    assert set(network.encoder.embedding_parameters()) < set(network.parameters())


def test_the_auxiliary_loss_is_a_sum_over_sentences_and_counts_no_padding():
    encoder = build("bilstm", "char").encoder
    alone = [auxiliary_loss(encoder, [sentence]) for sentence in TEXT["char"]]
    assert [bool(loss > 0) for loss in alone] == [len(sentence) > 1 for sentence in TEXT["char"]]
    torch.testing.assert_close(auxiliary_loss(encoder, TEXT["char"]), sum(alone))


def test_emissions_are_the_mean_of_the_experts():
    network = build("bilstm", "char")
    batch = network.encoder.collate(network.encoder.prepare(TEXT["char"]))
    experts = torch.stack(network.projection.experts(network.encoder(batch), batch))
    assert not torch.allclose(experts[0], experts[1])
    torch.testing.assert_close(experts.mean(0), network(TEXT["char"]))


@every_encoder
def test_training_noise_follows_the_seed_and_dropout_zero_ends_it(name):
    def noisy(network, seed):
        torch.manual_seed(seed)
        return network.train()(TEXT["word"])

    network, quiet = build(name, "word"), build(name, "word", dropout=0)
    assert torch.equal(noisy(network, 1), noisy(network, 1))
    assert not torch.allclose(noisy(network, 1), noisy(network, 2))
    torch.testing.assert_close(noisy(quiet, 1), quiet.eval()(TEXT["word"]))


def test_dropout_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.25)(torch.ones(100_000))
    assert float((dropped == 0).float().mean()) == pytest.approx(0.25, abs=0.01)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)


def feature_sum(texts, names, hiding=0.0, rarity=0.0):
    templates = [Template.parse(name) for name in names]
    features = Features.collect(templates, texts)
    table = FeatureSum(features, Table(names, 2, hiding, rarity), 1.0)
    return table, lambda units: torch.from_numpy(features.extract([units]))[None]


def test_a_feature_sum_has_the_true_gradient():
    table, numbers = feature_sum(["abcab", "abc"], ["lower 0", "lower 0 1"])

    def summed(weight):
        return torch.func.functional_call(table, {"weight": weight}, numbers("ababx"))

    assert torch.autograd.gradcheck(summed, table.weight.detach().double().requires_grad_())


def test_a_feature_of_one_sentence_is_unknown():
    table, numbers = feature_sum(["abb", "a"], ["lower 0"])
    common, rare, unseen = table(numbers("abx"))[0]
    assert torch.equal(rare, unseen)
    assert not torch.equal(common, unseen)


def test_rare_features_are_hidden_most():
    torch.manual_seed(0)
    texts = ["ab", "ba", *("a" * length for length in range(1, 8))]
    table, numbers = feature_sum(texts, ["lower 0"], hiding=0.2, rarity=1.0)
    shown = (table(numbers("ab" * 5000))[0] != table.weight[0]).all(1).view(-1, 2).float().mean(0)
    assert shown.tolist() == pytest.approx([0.8 * 0.9, 0.8 * 2 / 3], abs=0.03)


@pytest.fixture
def vectors(tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text("paris 1 2\nlyon 1 2\nlemon -4 0\n北 0 1\nＱ 2 2\n", encoding="utf-8")
    return path


def test_pretrained_vectors_reach_words_that_training_never_saw(vectors, tmp_path, caplog):
    network = build("bilstm", "word", vectors=vectors)
    fixed = network.encoder.vectors
    rows = torch.from_numpy(fixed.find([["Paris", "Lyon", "lemon", "x"]]))
    paris, lyon, lemon, none = fixed(rows[None])[0]
    torch.testing.assert_close(
        torch.stack([lyon, lemon]) / paris[0], torch.tensor([[1.0, 2], [-4, 0]])
    )
    assert not none.any()
    assert "1 of the 10 distinct training words" in caplog.text

    network.encoder.save(tmp_path)
    vectors.unlink()
    loaded = Network(load_encoder("bilstm", tmp_path)).eval()
    loaded.load_state_dict(network.state_dict())
    assert torch.equal(loaded([["Lyon"]]), network([["Lyon"]]))
    loaded.encoder.vectors.weight.zero_()
    assert not torch.allclose(loaded([["Lyon"]]), network([["Lyon"]]))


def test_a_character_model_takes_the_vectors_of_characters_width_folded(vectors):
    fixed = build("cnn", "char", vectors=vectors).encoder.vectors
    assert fixed.find(["北Q京"]).tolist() == [[1], [2], [0]]
    assert len(fixed.weight) == 3


def test_vectors_that_fit_no_training_unit_are_refused(vectors):
    with pytest.raises(InputError, match="none of the training text's words"):
        build_encoder("bilstm", [["hello"]], unit="word", vectors=vectors)


def test_vectors_are_refused_for_a_pretrained_encoder(vectors):
    with pytest.raises(InputError, match="embeddings of its own"):
        build_encoder("some/bert", TEXT["word"], unit="word", vectors=vectors)


def test_no_text_is_refused():
    with pytest.raises(InputError, match="no text"):
        build_encoder("cnn", [""], unit="char")


def test_an_unknown_saved_encoder_is_refused(tmp_path):
    with pytest.raises(InputError, match="unknown encoder 'mamba'"):
        load_encoder("mamba", tmp_path)
