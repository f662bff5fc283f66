"""What the shared suite cannot know of: tiles, barriers, turns and offsets."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

from chaincrf import CRF
from chaincrf.engine.interface import Chain, Objective, Spans
from chaincrf.torch import dispatch
from chaincrf.torch.chains import constrained_scores
from chaincrf.torch.operators.likelihood import find_faults
from chaincrf.torch.portable import Portable
from tests.engine.oracle import INF, random_case
from tests.gpu.running import DEVICE, ON_GPU, to_device

in_the_interpreter = pytest.mark.skipif(ON_GPU, reason="looks inside the interpreter")


def mixed_batch(length, num_tags, dtype=torch.float64):
    """Rows with holes: an ordinary one, one for the log domain, one with NaN, one with no path
    and an empty one. The last three have weight 0."""
    case = random_case(5, length, num_tags, scale=3, holes=0.2).to(dtype)
    emissions, *scores = (part.detach() for part in case.scores)
    case.mask[:, 1:3], case.mask[4] = True, False
    emissions[~case.mask] = torch.nan
    emissions[1, 1:3, 0], emissions[2, 1, -1], emissions[3, 2] = 900, torch.nan, -INF
    allowed = torch.rand(num_tags + 2, num_tags) > 0.2
    allowed[0, 0], allowed[-3:, -1] = False, True
    chain = Chain(emissions, *scores, case.mask, allowed)
    tags = Portable().top_k(chain._replace(emissions=torch.randn_like(emissions)), 1)[0][:, 0]
    return chain, Objective(tags, -100, torch.tensor([0.5, -2, 0, 0, 0], dtype=dtype), -0.25, True)


def answers(backend, chain, objective):
    rows, total, gradient, _ = backend.likelihood(chain, objective, True)
    gradient = constrained_scores(Chain(*gradient, None, chain.constraints), forbidden=0)
    batch, length, num_tags = chain.emissions.shape
    bounds = [(row, *ends) for row in range(batch) for ends in ((1, min(3, length)), (length,) * 2)]
    before = (torch.arange(num_tags) % 3 > 0).expand(len(bounds), -1).to(rows.device)
    spans = Spans(objective.tags, torch.tensor(bounds, device=rows.device), before, None)
    return [
        rows,
        total,
        *gradient,
        *backend.top_k(chain, 1),
        backend.span_log_probs(chain, spans)[0],
    ]


def assert_as_portable(chain, objective):
    there = tree_map_only(torch.Tensor, to_device, (chain, objective))
    ours = answers(dispatch.backend_for(there[0].emissions), *there)
    exact = answers(Portable(), chain, objective)
    if chain.emissions.dtype is torch.float32:
        ours[0], exact[0] = ours[0].float(), exact[0].float()
    torch.testing.assert_close(ours, exact, equal_nan=True, check_device=False)
    return ours


EVERY_TILE = [(n, tags) for n in (3, 130, 300) for tags in (1, 16, 17, 33, 64, 65, 129, 257, 512)]


@pytest.mark.parametrize(("length", "num_tags"), EVERY_TILE if ON_GPU else [(11, 5), (3, 33)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_kind_of_row_at_every_tile_size(watcher, length, num_tags, dtype):
    assert_as_portable(*mixed_batch(length, num_tags, dtype))
    assert watcher is None or watcher.accesses > 500


@pytest.mark.parametrize("num_tags", [70, 256 if ON_GPU else 130])
def test_transitions_that_are_read_in_tiles(watcher, num_tags):
    case = random_case(1, 2, num_tags, scale=3)
    chain = Chain(*(part.detach() for part in case.scores), None, None)
    assert_as_portable(chain, Objective(case.random_tags()))


def test_a_row_longer_than_one_stretch_of_positions(watcher):
    case = random_case(1, 150, 3, scale=3, holes=0.1)
    assert case.mask.sum() > 129
    chain = Chain(*(part.detach() for part in case.scores), case.mask, None)
    assert_as_portable(chain, Objective(case.random_tags()))


def test_rows_take_turns_when_their_sums_would_outgrow_the_emissions(watcher, monkeypatch):
    from chaincrf.torch.triton import launch

    monkeypatch.setattr(launch, "_SPARE_VALUES", 0)
    case = random_case(5, 2, 13, scale=3)
    chain = Chain(*(part.detach() for part in case.scores), None, None)
    assert launch._Launch(chain, launch.tiles_for(13), sums=199, sweeps=2).programs == 2
    assert_as_portable(chain, Objective(case.random_tags()))


def test_a_bad_tag_is_never_an_index(watcher):
    chain, objective = mixed_batch(3, 4)
    objective.tags[:2, 1] = torch.tensor([2**32, -7])
    assert assert_as_portable(chain, objective)[0][:2].isnan().all()


@pytest.mark.parametrize("scale", [-1 / 3, 1e-60, 0.0])
def test_the_scale_reaches_the_kernel_with_every_bit(scale):
    emissions = torch.ones(1, 1, 1, dtype=torch.float64, device=DEVICE)
    zero = emissions[0] * 0
    chain = Chain(emissions, zero, zero[0], zero[0], None, None)
    result = dispatch.backend_for(emissions).likelihood(chain, Objective(scale=scale), False)
    assert result.total.item() == scale


@in_the_interpreter
def test_the_watcher_sees_a_missing_barrier(watcher, monkeypatch):
    from triton.runtime import interpreter

    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_barrier", lambda _: None)
    with pytest.raises(RuntimeError, match="no barrier between a write and a load"):
        CRF(3).decode(torch.zeros(2, 1, 3))


@pytest.mark.parametrize("far", range(3))
def test_offsets_past_32_bits(far):
    if ON_GPU and torch.cuda.mem_get_info()[0] < 9 * 2**30:
        pytest.skip("needs 9 GiB on the GPU")
    strides = [9, 3, 1]
    strides[far] = 2**30 + 27
    # On a CPU only the few pages that are written come to exist.
    emissions = torch.empty_strided((3, 3, 3), strides, device=DEVICE).normal_()
    crf, tags = CRF(3, True, device=DEVICE), torch.eye(3, device=DEVICE).long() * 2
    results = [
        (crf(scores, tags, reduction="none"), crf.decode(scores))
        for scores in (emissions, emissions.contiguous())
    ]
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_faults_are_found_alike_by_the_kernel_and_by_torch():
    allowed = torch.tensor([[1, 1, 0], [1, 1, 1], [1, 1, 1], [1, 1, 0], [1, 0, 1]]) > 0
    scores = [part.detach() for part in random_case(1, 3, 3).scores]
    for tags, mask, expected in [
        ([1, 9, 2], [1, 0, 1], [False, False, False]),
        ([9, 1, 2], [0, 1, 1], [True, False, False]),
        ([0, 0, 3], [1, 1, 1], [False, True, False]),
        ([0, 1, 2], [1, 0, 1], [False, False, True]),
        ([2, 2, 2], [1, 1, 1], [False, False, True]),
        ([0, 1, 0], [1, 1, 0], [False, False, True]),
    ]:
        call = Chain(*scores, torch.tensor([mask]) > 0, allowed), Objective(torch.tensor([tags]))
        chain, objective = tree_map_only(torch.Tensor, to_device, call)
        result = dispatch.backend_for(chain.emissions).likelihood(chain, objective, False)
        assert result.suspect.tolist() == find_faults(chain, objective).tolist() == expected
