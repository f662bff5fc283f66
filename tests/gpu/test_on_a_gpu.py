"""The public API on CUDA tensors: what only a real GPU can show."""

import copy
import warnings

import pytest
import torch

from chaincrf import CRF, TagSet
from chaincrf.torch import dispatch
from tests.gpu.running import ON_GPU

pytestmark = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")


def problem(batch=32, length=128, types=4, device="cuda", **options):
    tagset = TagSet.for_types([f"T{i}" for i in range(types)], "BIOES")
    crf = CRF(len(tagset), True, constraints=tagset, device=device, **options)
    emissions = torch.randn(batch, length, len(tagset), device=device) * 3
    mask = torch.rand(batch, length, device=device) > 0.2
    mask[:, 0] = True
    tags = crf.distribution(torch.randn_like(emissions), mask).viterbi().tags
    return crf, emissions.requires_grad_(), tags, mask


def step(crf, emissions, tags, mask, loss=CRF.loss):
    value = loss(crf, emissions, tags, mask)
    gradients = torch.autograd.grad(value, [emissions, *crf.parameters()])
    chain = crf.distribution(emissions, mask)
    return [value.detach(), *gradients, chain.marginals().detach(), *chain.viterbi()]


def test_cuda_tensors_choose_triton_and_it_runs(monkeypatch):
    monkeypatch.delenv("CHAINCRF_BACKEND")
    case = problem()
    step(*case)
    assert dispatch.backend_for(case[1]) is dispatch._TRITON
    assert dispatch._TRITON.failure is None and len(dispatch._TRITON._checked) >= 2


@pytest.mark.parametrize(
    "shape", [(32, 128, 4), (32, 512, 15), (16, 128, 63), (3000, 20, 2), (2000, 3, 63)]
)
def test_full_batches_agree_with_the_cpu_and_repeat_bit_for_bit(monkeypatch, shape):
    crf, emissions, tags, mask = problem(*shape)
    first = step(crf, emissions, tags, mask)
    for _ in range(20):
        torch.testing.assert_close(step(crf, emissions, tags, mask), first, rtol=0, atol=0)
    monkeypatch.setenv("CHAINCRF_BACKEND", "portable")
    exact = step(copy.deepcopy(crf).cpu(), emissions.cpu(), tags.cpu(), mask.cpu())
    torch.testing.assert_close(first, exact, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_under_autocast(dtype):
    crf, emissions, tags, mask = problem()
    half = emissions.to(dtype)
    with torch.autocast("cuda", dtype):
        loss = crf.loss(half, tags, mask)
    assert loss.dtype == torch.float32 and loss == crf.loss(half.float(), tags, mask)


def test_a_bad_tag_is_a_value_error_and_the_gpu_lives_on():
    crf, emissions, tags, mask = problem()
    bad = tags.clone()
    bad[3, 0] = 99
    with pytest.raises(ValueError, match="tag 99 at row 3, position 0"):
        crf.loss(emissions, bad, mask)
    assert crf.loss(emissions, tags, mask).isfinite()


@pytest.mark.parametrize("validate", [False, True])
def test_a_step_waits_for_the_gpu_only_to_validate(validate):
    case = problem(validate=validate)
    step(*case)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            step(*case)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(item.message) for item in caught) == validate


def test_a_captured_graph_answers_new_inputs():
    crf, emissions, tags, mask = case = problem()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(*case)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        results = step(*case)
    emissions.detach().normal_()
    graph.replay()
    torch.testing.assert_close(results, step(crf, emissions, tags, mask), rtol=0, atol=0)


def test_the_kernels_run_on_the_current_stream():
    crf, emissions, tags, mask = problem(validate=False)
    expected = crf.loss(emissions * 2, tags, mask).item()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(emissions)
        torch.cuda._sleep(10**8)
        assert crf.loss(late.copy_(emissions * 2), tags, mask).item() == expected


def test_a_compiled_step():
    case = problem()
    compiled = torch.compile(CRF.loss, fullgraph=True)
    torch.testing.assert_close(step(*case, loss=compiled), step(*case))


def test_memory_is_a_few_times_the_emissions():
    crf, emissions, tags, mask = problem(32, 512, 31)
    crf.loss(emissions[:1], tags[:1], mask[:1])
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    crf.loss(emissions, tags, mask).backward()
    assert torch.cuda.max_memory_allocated() - before < 9 * emissions.nbytes


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_the_current_one_and_data_parallel():
    crf, emissions, tags, mask = problem()
    expected = crf(emissions, tags, mask, "none")
    other = [part.to("cuda:1") for part in (copy.deepcopy(crf), emissions, tags, mask)]
    assert torch.equal(other[0](*other[1:], "none").cpu(), expected.cpu())
    assert torch.equal(torch.nn.DataParallel(crf)(emissions, tags, mask, "none"), expected)
