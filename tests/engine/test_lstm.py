"""The native BiLSTM of the tagger, against torch's own in float64."""

import copy

import pytest
import torch
from torch import nn

from chaincrf.tagger.encoders.lstm_sweep import Inputs, kernels_for, sweep


def problem(lengths, size=16, rest=3, spread=1.0):
    """An LSTM, its input in parts, and the mask. The own columns lie on both sides of the rest."""
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    columns = torch.tensor([True] * 2 + [False] * rest + [True] * 4)
    own, others = spread * torch.randn(7, 6), spread * torch.randn(*mask.shape, rest)
    others[~mask] = torch.nan
    lstm = nn.LSTM(len(columns), size, bias=False, batch_first=True, bidirectional=True)
    inputs = Inputs(columns, own, torch.randint(7, mask.shape), others)
    return lstm.requires_grad_(False), inputs, mask


def run(lstm, inputs, mask):
    return sweep(kernels_for(lstm), lstm, inputs, mask)


def row_by_row(lstm, inputs, mask):
    whole = torch.empty(*mask.shape, len(inputs.own_columns))
    whole[..., inputs.own_columns] = inputs.own[inputs.which]
    whole[..., ~inputs.own_columns] = inputs.rest
    precise = copy.deepcopy(lstm).double()
    return torch.cat([precise(row[on].double())[0] for row, on in zip(whole, mask, strict=True)])


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("size", "rest"), [(16, 0), (48, 5), (64, 32)])
@pytest.mark.parametrize("lengths", [[1], [300], [2, 9, 1], [*range(1, 36)]], ids=len)
def test_it_agrees_with_torch(native_backend, threads, lengths, size, rest, count):
    threads(count)
    lstm, inputs, mask = problem(lengths, size, rest)
    states = run(lstm, inputs, mask)
    torch.testing.assert_close(states[mask], row_by_row(lstm, inputs, mask).float())
    assert not states[~mask].any()


def test_saturated_gates_stay_finite(native_backend):
    lstm, inputs, mask = problem([200, 60], spread=1e4)
    expected = row_by_row(lstm, inputs, mask).float()
    torch.testing.assert_close(run(lstm, inputs, mask)[mask], expected, rtol=0, atol=1e-3)


def test_nan_spoils_its_own_row_and_no_other(native_backend):
    lstm, inputs, mask = problem([5, 5, 5])
    inputs.rest[1, 2, 0] = torch.nan
    assert run(lstm, inputs, mask).isnan().any(2).tolist() == [[False] * 5, [True] * 5, [False] * 5]


def test_under_autocast_it_is_still_given_float32(native_backend):
    lstm, inputs, mask = problem([6, 4])
    with torch.autocast("cpu", torch.bfloat16):
        states = run(lstm, inputs, mask)
    torch.testing.assert_close(states, run(lstm, inputs, mask), rtol=0, atol=0.03)


def test_what_it_cannot_run_is_left_to_torch(native_backend, monkeypatch):
    assert kernels_for(nn.LSTM(3, 16)).instruction_set == native_backend
    assert kernels_for(nn.LSTM(3, 8)) is None
    assert kernels_for(nn.LSTM(3, 16).double()) is None
    monkeypatch.setenv("CHAINCRF_BACKEND", "portable")
    assert kernels_for(nn.LSTM(3, 16)) is None


def test_rows_with_no_position_get_zeros(native_backend):
    # More than a group of them, so that one group has no step at all.
    lstm, inputs, mask = problem([0] * 20 + [3])
    states = run(lstm, inputs, mask)
    last = inputs._replace(which=inputs.which[-1:], rest=inputs.rest[-1:])
    assert not states[:-1].any()
    torch.testing.assert_close(states[-1], row_by_row(lstm, last, mask[-1:]).float())
