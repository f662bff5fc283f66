import subprocess
import sys
from unittest import mock

import pytest
import torch

from chaincrf import CRF
from chaincrf.engine import library
from chaincrf.torch import dispatch, native
from chaincrf.torch.portable import Portable


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_the_cpu_defaults_to_the_best_native_kernels(monkeypatch):
    monkeypatch.delenv("CHAINCRF_BACKEND", raising=False)
    chosen = dispatch.backend_for(torch.zeros(1))
    assert chosen.instruction_set == library.instruction_sets()[-1]
    assert isinstance(dispatch.backend_for(torch.zeros(1, device="meta")), Portable)


def test_each_back_end_of_the_suite_is_the_one_that_runs(backend):
    chosen = dispatch.backend_for(torch.zeros(1))
    assert getattr(chosen, "instruction_set", type(chosen).__name__.lower()) == backend


@pytest.mark.parametrize(
    ("variable", "value", "device", "message"),
    [
        ("CHAINCRF_BACKEND", "fast", "cpu", "'portable' or 'native', got 'fast'"),
        ("CHAINCRF_BACKEND", "native", "meta", "CPU only, got tensors on meta"),
        ("CHAINCRF_BACKEND", "triton", "meta", "CUDA tensors.*got tensors on meta"),
        ("CHAINCRF_ISA", "mmx", "cpu", "one of baseline.*got 'mmx'"),
    ],
)
def test_a_back_end_that_cannot_run(native_backend, monkeypatch, variable, value, device, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(RuntimeError, match=message):
        CRF(3, device=device).decode(torch.zeros(2, 1, 3, device=device))


def test_without_the_library_the_portable_path_runs_and_says_so_once():
    done = run_python(
        "import torch, warnings; from chaincrf import CRF\n"
        "from chaincrf.engine import library\n"
        "library.folders = list; warnings.simplefilter('always')\n"
        "for _ in range(2): print(CRF(2).decode(torch.tensor([[[0., 9.]]])))"
    )
    assert done.stdout == "[[1]]\n[[1]]\n"
    assert done.stderr.count("native kernels were not built") == 1


def test_the_layer_needs_nothing_but_torch():
    done = run_python(
        "import sys\n"
        "sys.modules.update(dict.fromkeys(\n"
        "    ['numpy', 'click', 'safetensors', 'chardet', 'regex', 'transformers']))\n"
        "import torch; from chaincrf import CRF\n"
        "crf, emissions = CRF(2), torch.tensor([[[0., 9.]]])\n"
        "crf.loss(emissions, torch.tensor([[1]])).backward(); print(crf.decode(emissions))"
    )
    assert done.stdout == "[[1]]\n"


def test_without_validation_no_value_is_read_from_the_device():
    # A meta tensor has no values, so any read of one raises.
    crf = CRF(3, True, constraints=[torch.ones(s) > 0 for s in ((3, 3), 3, 3)], validate=False)
    crf.to("meta")
    emissions = torch.zeros(2, 3, 3, device="meta", requires_grad=True)
    tags, mask = emissions[..., 0].long(), emissions[..., 0] > 0
    chain = crf.distribution(emissions, mask)
    losses = [
        crf(emissions, tags, mask, "token_mean"),
        crf.loss(emissions, tags, mask, cost=crf.transitions, sample_weight=tags[:, 0]),
        crf.partial_loss(emissions, emissions > 0, mask),
        (chain.entropy() + chain.kl(chain)).sum() + chain.marginals().sum(),
    ]
    assert torch.autograd.grad(sum(losses), emissions)[0].shape == (2, 3, 3)
    assert chain.top_k(2).tags.shape == chain.sample(2).shape == (2, 2, 3)
    assert chain.span_log_probs(tags, tags).shape == (2,)


def test_a_tensor_with_no_data_is_refused(native_backend):
    with pytest.raises(TypeError, match="hold their own data"):
        CRF(3).decode(torch._efficientzerotensor(2, 1, 3))


def test_the_choice_is_read_from_an_environment_that_is_a_plain_dict(native_backend):
    with mock.patch("os.environ", {"CHAINCRF_BACKEND": "portable"}):
        assert isinstance(dispatch.backend_for(torch.zeros(1)), Portable)
    with mock.patch("os.environ", {}):
        assert isinstance(dispatch.backend_for(torch.zeros(1)), native.Native)
