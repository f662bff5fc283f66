"""Falling back, the checks on first use, and reads from the device."""

import runpy
import subprocess
import sys
import threading
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode

from chaincrf import CRF, TagSet
from chaincrf.errors import BackendError
from chaincrf.torch import dispatch
from chaincrf.torch.operators import likelihood
from chaincrf.torch.triton import Triton, backend
from tests.gpu.running import DEVICE

SELF_CHECKS = backend._CHECKS
BIO = TagSet(["O", "B-X", "I-X"])


@pytest.fixture
def launch():
    from chaincrf.torch.triton import launch

    return launch


@pytest.fixture
def unforced(monkeypatch):
    """The back end as a user on a GPU meets it."""
    monkeypatch.setattr(backend, "_CHECKS", SELF_CHECKS)
    monkeypatch.setattr(dispatch, "_FORCED_TRITON", chosen := Triton(forced=False))
    return chosen


def problem(**options):
    emissions = torch.tensor([[[0.0, 1, 5], [0, 0, 2]]], device=DEVICE)
    crf = CRF(3, True, constraints=BIO, device=DEVICE, **options)
    return crf, emissions, torch.tensor([[1, 2]], device=DEVICE)


def raising(error):
    def fail(*_):
        raise error

    return fail


def chaincrf_warnings(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", message=".*chaincrf")
        call()
    return [str(item.message) for item in caught if "chaincrf" in str(item.message)]


def assert_answers(crf, emissions, tags):
    assert crf.decode(emissions) == [[1, 2]]
    assert crf.loss(emissions, tags).item() == pytest.approx(0.4, abs=0.15)


def test_each_variant_checks_itself_once_and_leaves_the_random_state(unforced, launch, monkeypatch):
    shapes, run = [], launch._Launch.__init__

    def recorded(self, chain, *arguments, **options):
        shapes.append(len(chain.emissions))
        run(self, chain, *arguments, **options)

    monkeypatch.setattr(launch._Launch, "__init__", recorded)
    case = problem()
    state = torch.get_rng_state()
    assert chaincrf_warnings(lambda: [assert_answers(*case) for _ in range(2)]) == []
    check = [6, 1]
    assert shapes == [*check, 1, *check, 1, 1, 1]
    assert torch.equal(state, torch.get_rng_state())


def test_a_slow_first_use_says_that_it_is_compiling(unforced, monkeypatch, caplog):
    def compiling(*_):
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.join()

    monkeypatch.setattr(backend, "_SILENT_SECONDS", 0)
    monkeypatch.setattr(backend, "_CHECKS", dict.fromkeys(SELF_CHECKS, compiling))
    crf, emissions, _ = problem()
    assert crf.decode(emissions) == crf.decode(emissions) == [[1, 2]]
    assert caplog.text.count("compiling a GPU kernel for up to 16 tags") == 1


SPOILERS = {
    "gradient": ("likelihood", lambda result: result.gradient.end[-1].add_(1)),
    "faults": ("likelihood", lambda result: result.suspect.zero_()),
    "best path": ("viterbi", lambda result: result[0].view(-1)[-1].add_(1)),
}


@pytest.mark.parametrize("what", SPOILERS)
def test_a_variant_that_answers_wrongly_is_never_used(unforced, launch, monkeypatch, what):
    kernel, spoil = SPOILERS[what]
    right = getattr(launch, kernel)

    def wrong(*arguments):
        spoil(result := right(*arguments))
        return result

    monkeypatch.setattr(launch, kernel, wrong)
    (message,) = chaincrf_warnings(lambda: assert_answers(*problem()))
    assert f"check on first use failed: the {what} differed" in message
    assert "portable back end runs instead" in message


def test_a_triton_that_is_too_old_is_named_as_the_cause(launch, monkeypatch):
    monkeypatch.setattr("triton.__version__", "3.2.0")
    with pytest.raises(ImportError, match=r"need Triton 3\.3 or later.*found 3\.2\.0"):
        runpy.run_path(str(Path(launch.__file__).with_name("language.py")))


def test_the_span_kernel_checks_itself_too(unforced, launch, monkeypatch):
    crf, emissions, tags = problem()
    ask = partial(crf.distribution(emissions).span_log_probs, tags, tags.new_tensor([[0, 0, 2]]))
    assert chaincrf_warnings(ask) == []
    right = launch.span_log_probs
    monkeypatch.setattr(launch, "span_log_probs", lambda *arguments: right(*arguments) - 1)
    unforced._checked.clear()
    assert "the spans' probabilities differed" in chaincrf_warnings(ask)[0]


@pytest.mark.parametrize(("capability", "name"), [((6, 1), "Portable"), ((7, 0), "Triton")])
def test_a_card_before_volta_takes_the_portable_path_in_silence(monkeypatch, capability, name):
    monkeypatch.delenv("CHAINCRF_BACKEND")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(dispatch, "_runs_triton", dispatch._runs_triton.__wrapped__)
    on_a_card = SimpleNamespace(is_cpu=False, is_cuda=True, get_device=lambda: 0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert type(dispatch.backend_for(on_a_card)).__name__ == name


def test_a_failure_to_launch_is_one_warning_with_its_cause(unforced, launch, monkeypatch):
    monkeypatch.setattr(launch._Launch, "run", raising(OSError("no C compiler")))
    (message,) = chaincrf_warnings(lambda: [assert_answers(*problem()) for _ in range(2)])
    assert "OSError: no C compiler" in message


def test_where_triton_is_forced_a_failure_is_an_error_each_time(launch, monkeypatch):
    monkeypatch.setattr(launch._Launch, "run", raising(OSError("no C compiler")))
    for _ in range(2):
        with pytest.raises(BackendError, match="triton cannot run here: OSError: no C compiler"):
            assert_answers(*problem())


def test_running_out_of_memory_is_left_to_the_caller(unforced, launch, monkeypatch):
    monkeypatch.setattr(launch._Launch, "run", raising(torch.cuda.OutOfMemoryError()))
    with pytest.raises(torch.cuda.OutOfMemoryError):
        assert_answers(*problem())
    assert unforced.failure is None


def test_what_the_kernels_do_not_cover_goes_to_the_portable_path(launch, monkeypatch):
    monkeypatch.setattr(launch._Launch, "run", raising(AssertionError()))
    emissions = torch.eye(513, device=DEVICE)[None, -2:]
    assert CRF(513, True, device=DEVICE).decode(emissions * 9) == [[511, 512]]
    no_data = torch._efficientzerotensor(1, 2, 1, device=DEVICE)
    assert CRF(1, True, device=DEVICE).distribution(no_data).viterbi().tags.tolist() == [[0, 0]]


def test_a_capture_before_any_warm_up_takes_the_portable_path(unforced, launch, monkeypatch):
    monkeypatch.setattr(backend, "may_read_values", lambda _: False)
    monkeypatch.setattr(launch._Launch, "run", raising(AssertionError()))
    with pytest.warns(RuntimeWarning, match="Run the step once before capturing"):
        assert_answers(*problem())
    assert unforced.failure is None


class Reads(TorchFunctionMode):
    """Counts the calls that would wait for a GPU."""

    count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        waits = ("tolist", "item", "nonzero", "cpu", "__bool__", "__int__", "__float__")
        self.count += function.__name__ in waits
        return function(*arguments, **options or {})


CHECKED = {
    "forward": lambda crf, emissions, tags: crf(emissions, tags, tags > 0, "token_mean"),
    "NaN": lambda crf, emissions, tags: crf.loss(emissions / 0, tags),
    "cost": lambda crf, emissions, tags: crf.loss(emissions, tags, cost=crf.transitions * 0),
    "impossible": lambda crf, emissions, tags: crf.distribution(emissions).log_prob(tags * 0 + 2),
}


@pytest.mark.parametrize("name", CHECKED)
@pytest.mark.parametrize("state", ["validating", "not validating", "capturing"])
def test_checking_values_is_one_read_at_most(monkeypatch, name, state):
    case = problem(validate=state != "not validating")
    if DEVICE == "cuda":
        CHECKED[name](*case)
    if state == "capturing":
        monkeypatch.setattr(likelihood, "may_read_values", lambda _: False)
    with Reads() as reads:
        CHECKED[name](*case)
    assert reads.count == (state == "validating")


def test_decoding_is_one_read():
    crf, emissions, _ = problem()
    crf.decode(emissions)
    with Reads() as reads:
        crf.decode(emissions, emissions[..., 0] == 0)
    assert reads.count == 1


def test_constraints_follow_a_replica_to_its_device():
    crf, emissions, _ = problem()
    replica = crf._replicate_for_data_parallel()
    for name, parameter in crf.named_parameters():
        setattr(replica, name, parameter.to("meta"))
    allowed = replica._chain(emissions.to("meta"), None, True).constraints
    assert (allowed.device.type, allowed.shape) == ("meta", (5, 3))
    assert crf.decode(emissions) == [[1, 2]]


def test_triton_is_imported_only_for_a_kernel_and_may_be_missing(monkeypatch):
    monkeypatch.setenv("CHAINCRF_BACKEND", "portable")
    code = (
        "import sys, torch; from chaincrf import CRF\n"
        "from chaincrf.torch import dispatch\n"
        "crf, emissions = CRF(2), torch.tensor([[[0., 9.]]])\n"
        "crf.decode(emissions); print('triton' in sys.modules)\n"
        "sys.modules['triton'] = None; dispatch._PORTABLE = dispatch._TRITON\n"
        "for _ in range(2): print(crf.decode(emissions))"
    )
    command = [sys.executable, "-W", "always", "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "False\n[[1]]\n[[1]]\n"
    assert done.stderr.count("Triton kernels cannot run here (ModuleNotFoundError") == 1
