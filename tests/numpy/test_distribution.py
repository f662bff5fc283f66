"""What is NumPy's own. The values are checked in tests/engine, as back end "numpy"."""

import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import chaincrf
from chaincrf.errors import BackendError
from chaincrf.numpy import LinearChain

WITHOUT_TORCH = """
import os, sys
sys.modules["torch"] = None
import numpy as np
from chaincrf.numpy import LinearChain
"""


def run(code):
    command = [sys.executable, "-c", WITHOUT_TORCH + code]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def scores(*shape):
    random = np.random.default_rng(0)
    return random.normal(size=shape).astype("f"), random.normal(size=shape[2:] * 2).astype("f")


def test_it_has_the_methods_and_arguments_of_the_torch_class():
    def methods(cls):
        names = ["__init__", *(name for name in vars(cls) if not name.startswith("_"))]
        return {name: list(inspect.signature(getattr(cls, name)).parameters) for name in names}

    assert methods(LinearChain) == methods(chaincrf.LinearChain)


def test_it_needs_no_torch_and_takes_lists():
    done = run("print(LinearChain([[[0, 1], [2, 0]]], [[0, 0], [-9, 0]]).viterbi().tags)")
    assert done.stdout == "[[0 0]]\n", done.stderr


def test_without_the_library_it_says_how_to_get_it():
    code = (
        "from chaincrf.engine import library; library.folders = list; LinearChain([[[0]]], [[0]])"
    )
    assert "install a C++17 compiler" in run(code).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_its_threads_start_on_need_follow_the_variable_and_survive_a_fork():
    done = run("""
def started():
    before = len(os.listdir("/proc/self/task"))
    assert np.allclose(LinearChain(np.zeros((32, 200, 20)), np.zeros((20, 20))).marginals(), 0.05)
    return len(os.listdir("/proc/self/task")) - before
for count in "133":
    os.environ["OMP_NUM_THREADS"] = count
    print(started(), flush=True)
if os.fork() == 0:
    print(started())
else:
    os.wait()
""")
    assert done.stdout.split() == ["0", "2", "0", "2"], done.stderr


def test_many_python_threads_share_the_kernels(monkeypatch):
    chain = LinearChain(*scores(16, 100, 20))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    expected = chain.marginals()
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: chain.marginals(), range(40)):
            np.testing.assert_allclose(found, expected, atol=1e-6)


LAYOUTS = {
    "Fortran": np.asfortranarray,
    "backwards": lambda x: np.flip(np.flip(x).copy()),
    "time first": lambda x: x.swapaxes(0, 1).copy().swapaxes(0, 1),
    "other byte order": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": lambda x: np.frombuffer(b"_" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_the_same_answers(layout):
    emissions, transitions = scores(3, 6, 5)
    tags, mask = emissions.argmax(2), emissions[..., 0] < 1
    plain = LinearChain(emissions, transitions, mask=mask)
    other = LinearChain(layout(emissions), layout(transitions), mask=layout(mask))
    np.testing.assert_array_equal(other.marginals(), plain.marginals())
    np.testing.assert_array_equal(other.log_prob(layout(tags)), plain.log_prob(tags))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda e, t: LinearChain(e[0], t), "dimension of 3, got 2"),
        (lambda e, t: LinearChain(e, t[:2]), r"shape \(T, T\)"),
        (lambda e, t: LinearChain(e, t, t[0, :2]), r"start must have shape \(4,\)"),
        (lambda e, t: LinearChain(e, t, mask=e[:1, :, 0]), "emissions and mask must match"),
        (lambda e, t: LinearChain(e, t, allowed=e), "allowed must be boolean"),
        (lambda e, t: LinearChain(e * 1j, t), "real numbers"),
        (lambda e, t: LinearChain(e, t).log_prob(e[..., 0]), "tags must hold integers"),
        (lambda e, t: LinearChain(e, t).log_prob([[0, 0, 0], [0, 4, 0]]), "tag 4 at row 1"),
        (lambda e, t: LinearChain(e, t).span_log_probs(e.argmax(2), [(0, 2, 9)]), "span 0 is"),
        (lambda e, t: LinearChain(e, t).top_k(0), "k must be at least 1"),
    ],
)
def test_bad_arguments_are_named(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(*scores(2, 3, 4))


def test_a_back_end_that_it_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("CHAINCRF_BACKEND", "portable")
    with pytest.raises(BackendError, match="cannot run with NumPy"):
        LinearChain(*scores(1, 1, 1))
