"""Models that end in `viterbi()` export as they are, and onnxruntime gives the same tags."""

import onnxruntime
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

from chaincrf import CRF, LinearChain, TagSet

pytestmark = pytest.mark.filterwarnings("ignore")

BIOES = TagSet.for_types(["LOC", "PER"], "BIOES")
SIZES = [(1, 1), (1, 9), (5, 2), (4, 37)]


def export(model, *example):
    """A function that runs the exported model, whose inputs all start with batch and length."""
    free = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}] * len(example)
    program = torch.onnx.export(
        model.eval(), example, dynamo=True, dynamic_shapes=free, verbose=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    assert {node.domain for node in program.model.graph} == {""}

    def run(*inputs):
        feed = {put.name: x.numpy() for put, x in zip(session.get_inputs(), inputs, strict=True)}
        return [torch.from_numpy(result) for result in session.run(None, feed)]

    return run


class Decoder(nn.Module):
    def __init__(self, constraints):
        super().__init__()
        torch.manual_seed(0)
        self.crf = CRF(len(BIOES), batch_first=True, constraints=constraints)
        # Whole numbers, so that there are exact ties to break.
        for parameter in self.crf.parameters():
            parameter.data = torch.randint(-2, 3, parameter.shape).float()

    def forward(self, emissions, mask=None):
        return tuple(self.crf.distribution(emissions, mask).viterbi())


class VaryingDecoder(nn.Module):
    def forward(self, emissions, transitions, mask):
        return tuple(LinearChain(emissions, transitions, mask=mask).viterbi())


def test_transitions_that_vary():
    def inputs(*size):
        mask = torch.rand(size) > 0.3
        transitions = torch.randn(*size, 4, 4).where(mask[..., None, None], torch.nan)
        return torch.randn(*size, 4), transitions, mask

    exported = export(VaryingDecoder(), *inputs(2, 3))
    for given in (inputs(*size) for size in SIZES):
        assert_close(exported(*given), VaryingDecoder()(*given))


@pytest.fixture(scope="module")
def constrained():
    model = Decoder(BIOES)
    return model, export(model, torch.zeros(2, 3, len(BIOES)), torch.ones(2, 3).bool())


@pytest.mark.parametrize("size", [*SIZES, (2, 3000)])
@pytest.mark.parametrize("ties", [False, True])
def test_holes_and_constraints_at_other_sizes(constrained, size, ties):
    model, exported = constrained
    torch.manual_seed(0)
    emissions, mask = torch.randn(*size, len(BIOES)) * 3, torch.rand(size) > 0.3
    emissions = (emissions.round() if ties else emissions).masked_fill(~mask[..., None], torch.nan)
    assert_close(exported(emissions, mask), list(model(emissions, mask)))


def test_rows_that_are_empty_impossible_broken_or_huge(constrained):
    model, exported = constrained
    emissions, mask = torch.randn(6, 4, len(BIOES)), torch.ones(6, 4).bool()
    mask[0] = False
    emissions[1, 2], emissions[2, 1, 3], emissions[3, 3, 0] = -torch.inf, torch.nan, torch.inf
    emissions[4, 1], emissions[5, :, 0] = 1e30, -torch.inf
    tags, scores = exported(emissions, mask)
    assert (tags >= 0).all(1).tolist() == [False] * 4 + [True] * 2
    assert_close((tags, scores), model(emissions, mask), equal_nan=True)


def test_with_no_mask_and_no_constraints():
    model = Decoder(None)
    exported = export(model, torch.zeros(2, 3, len(BIOES)))
    for size in SIZES:
        emissions = torch.randn(*size, len(BIOES))
        assert_close(exported(emissions), list(model(emissions)))


class BertCRF(nn.Module):
    def __init__(self):
        from transformers import BertConfig, BertModel  # the other tests need only the onnx extra

        super().__init__()
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
        self.bert = BertModel(BertConfig(vocab_size=50, num_hidden_layers=1, **sizes))
        self.linear = nn.Linear(16, len(BIOES))
        self.crf = CRF(len(BIOES), batch_first=True, constraints=BIOES)

    def forward(self, input_ids, attention_mask, word_mask):
        states = self.bert(input_ids, attention_mask).last_hidden_state
        return self.crf.distribution(self.linear(states), word_mask).viterbi().tags


def test_a_whole_bert_crf():
    def inputs(rows, length):
        attended = torch.arange(length) < torch.randint(1, length + 1, (rows, 1))
        first_pieces = attended & (torch.rand(rows, length) > 0.3)
        return torch.randint(50, (rows, length)), attended.long(), first_pieces

    torch.manual_seed(0)
    model = BertCRF()
    exported = export(model, *inputs(2, 6))
    for size in SIZES:
        batch = inputs(*size)
        assert_close(exported(*batch)[0], model(*batch))
    assert len(model(*batch).unique()) > 4


class BiLstmCRF(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 8)
        self.lstm = nn.LSTM(8, 8, batch_first=True, bidirectional=True)
        self.linear = nn.Linear(16, len(BIOES))
        nn.init.normal_(self.linear.weight)
        self.crf = CRF(len(BIOES), batch_first=True, constraints=BIOES)

    def forward(self, ids):
        states, _ = self.lstm(self.embedding(ids))
        return self.crf.distribution(self.linear(states), ids != 0).viterbi().tags


def test_a_whole_bilstm_crf():
    torch.manual_seed(0)
    model = BiLstmCRF()
    exported = export(model, torch.randint(50, (2, 6)))
    for size in SIZES:
        ids = torch.randint(50, size) * (torch.rand(size) > 0.2)
        assert_close(exported(ids)[0], model(ids))
    assert len(model(ids).unique()) > 4
