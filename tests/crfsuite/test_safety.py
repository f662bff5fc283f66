"""Threads, hooks, finalisers, interrupts and full disks neither corrupt nor lose anything."""

import _thread
import errno
import gc
import pickle
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from chaincrf import crfsuite
from chaincrf.crfsuite import native
from chaincrf.crfsuite.training import interrupts
from tests.crfsuite.corpus import assert_same_weights, both, opened, sequences, train, weights

X, Y = sequences()
ALGORITHMS = ["lbfgs", "l2sgd", "ap"]


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("has_gil", [True, False])
def test_threads_may_append_and_train_at_once(frequent_switches, monkeypatch, tmp_path, has_gil):
    monkeypatch.setattr(native, "HAS_GIL", has_gil and native.HAS_GIL)
    data, params = sequences(400), {"epsilon": 1e-8, "delta": 1e-13}
    trainer = crfsuite.Trainer(params={"max_iterations": 1}, verbose=False)

    def append(row):
        trainer.append(data[0][row], data[1][row])
        if row % 100 == 50:
            trainer.train("")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(400)))
    trainer.set_params(params | {"max_iterations": 1000})
    trainer.train(tmp_path / "threads")
    train(crfsuite, tmp_path / "one", None, params, data)
    assert_same_weights(weights(tmp_path / "threads"), weights(tmp_path / "one"), 1e-4)


def test_threads_may_share_an_estimator(frequent_switches):
    crf = crfsuite.CRF(max_iterations=9).fit(X, Y)
    for method in (crf.predict_single, crf.predict_marginals_single):
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(method, X * 3)) == list(map(method, X)) * 3


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("hook", ["on_start", "on_prepared", "on_iteration", "on_optimization_end"])
def test_what_a_hook_changes_counts_only_for_the_next_training(tmp_path, algorithm, hook):
    def change(*_):
        trainer.select("arow")
        for n in range(300):
            trainer.append([[f"new{n}"] * 20], ["NEW"])

    trainer = train(crfsuite, tmp_path / "expected", algorithm, {"max_iterations": 2})
    trainer.verbose = True
    setattr(trainer, hook, change)
    trainer.train(tmp_path / "found")
    assert (tmp_path / "found").read_bytes() == (tmp_path / "expected").read_bytes()
    trainer.verbose = False
    trainer.set("max_iterations", 1)
    trainer.train(tmp_path / "next")
    assert "NEW" in opened(crfsuite, tmp_path / "next").labels()


def test_a_hook_may_clear_the_data(tmp_path):
    trainer = train(crfsuite, tmp_path / "expected")
    trainer.verbose, trainer.on_prepared = True, lambda log: (trainer.clear(), gc.collect())
    trainer.train(tmp_path / "found")
    assert (tmp_path / "found").read_bytes() == (tmp_path / "expected").read_bytes()


@pytest.mark.parametrize("change", [lambda x: x.extend([["b"]] * 1000), list.clear])
def test_a_token_list_that_changes_is_read_as_it_was(tmp_path, change):
    def changing():
        class Weight:
            def __float__(self):
                change(tokens)
                return 1.0

        tokens = [{"a": Weight()}, ["b"]]
        return tokens

    train(crfsuite, tmp_path / "found", data=([changing()], ["PQ"]))
    train(crfsuite, tmp_path / "expected", data=([[["a"], ["b"]]], ["PQ"]))
    assert (tmp_path / "found").read_bytes() == (tmp_path / "expected").read_bytes()
    assert opened(crfsuite, tmp_path / "found").tag(changing()) == ["P", "Q"]


def test_a_feature_may_append_while_it_is_read(tmp_path):
    class Weight:
        def __float__(self):
            trainer.append([["b"]], ["Q"])
            return 1.0

    trainer = crfsuite.Trainer(verbose=False)
    trainer.append([{"a": Weight()}], ["P"])
    trainer.train(tmp_path / "model")
    assert opened(crfsuite, tmp_path / "model").tag([["a"], ["b"]]) == ["P", "Q"]


@pytest.mark.parametrize("is_collecting", [True, False])
def test_reading_an_array_leaves_the_collector_as_it_was(is_collecting):
    try:
        if not is_collecting:
            gc.disable()
        crfsuite.Trainer().append([{"v": np.ones(3)}], ["P"])
        assert gc.isenabled() == is_collecting
    finally:
        gc.enable()


def test_a_dict_that_holds_itself_is_an_error():
    token = {}
    token.update(a=token, b=token)
    with pytest.raises(TypeError, match="nested more than"):
        crfsuite.Trainer().append([token], ["P"])


def test_a_finaliser_in_a_cycle_may_use_a_trainer_and_a_tagger(tmp_path):
    class Owner:
        def __del__(self):
            self.trainer.append([["a"]], ["NEW"])
            self.trainer.train(tmp_path / "last")
            found.append(self.tagger.tag(X[0]))

    owner, found = Owner(), []
    owner.trainer, owner.cycle = train(crfsuite, tmp_path / "model"), owner
    owner.tagger = opened(crfsuite, tmp_path / "model")
    expected = owner.tagger.tag(X[0])
    del owner
    gc.collect()
    assert found == [expected] and "NEW" in opened(crfsuite, tmp_path / "last").labels()


@both
def test_a_handle_and_a_link_see_each_new_model(package, tmp_path):
    with (tmp_path / "model").open("w+b", buffering=0) as file:
        (tmp_path / "link").symlink_to(file.name)
        for path, label in ((file.name, "LONGER"), (tmp_path / "link", "Q")):
            train(package, path, data=([[["a"]]], [[label]]))
            file.seek(0)
            with (tagger := crfsuite.Tagger()).open_inmemory(file.read()):
                assert tagger.labels() == [label]


@contextmanager
def files_of_at_most(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "earlier", [None, b"", b"short", b"long" * 9999], ids=lambda x: f"{x!s:.7}"
)
def test_a_full_disk_keeps_the_earlier_file_and_the_fit(tmp_path, monkeypatch, earlier):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    if earlier is not None:
        (tmp_path / "model").write_bytes(earlier)
    crf = crfsuite.CRF(model_filename=tmp_path / "model", max_iterations=9)
    with pytest.raises(OSError, match="this error's `model`") as caught, files_of_at_most(1000):
        crf.fit(X, Y)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == ([] if earlier is None else [earlier])
    expected = crfsuite.CRF(max_iterations=9).fit(X, Y)
    assert caught.value.model == Path(expected.modelfile.name).read_bytes()
    for kept in (crf, pickle.loads(pickle.dumps(crf))):
        assert kept.predict(X).tolist() == expected.predict(X).tolist()
        assert Path(kept.modelfile.name).read_bytes() == caught.value.model
    assert crf.fit(X, Y).modelfile.name == str(tmp_path / "model")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_model_that_does_not_fit_goes_to_the_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(OSError) as caught:
        train(crfsuite, "/dev/full")
    [copy] = tmp_path.iterdir()
    assert caught.value.errno == errno.ENOSPC and str(copy) in str(caught.value)
    train(crfsuite, tmp_path / "expected")
    assert copy.read_bytes() == (tmp_path / "expected").read_bytes()


def test_an_interrupt_between_iterations_leaves_the_earlier_model(tmp_path):
    class Interrupted(crfsuite.Trainer):
        def on_iteration(self, log, info):
            raise KeyboardInterrupt

    crf = crfsuite.CRF(model_filename=tmp_path / "model").fit([[["a"]]], [["P"]])
    with pytest.raises(KeyboardInterrupt):
        crf.set_params(trainer_cls=Interrupted, verbose=True).fit(X, Y)
    assert opened(crfsuite, tmp_path / "model").labels() == crf.classes_ == ["P"]


@pytest.fixture
def interruptible():
    """A process that a shell started in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize(
    ("algorithm", "name"), [("lbfgs", "pairs"), ("lbfgs", "loss"), ("l2sgd", "epoch")]
)
def test_an_interrupt_does_not_wait_for_a_native_call_and_cancels_it(monkeypatch, algorithm, name):
    call, statuses, has_returned = getattr(native.functions(), name), [], threading.Event()

    def interrupted(*arguments):
        _thread.interrupt_main()
        has_returned.wait(20)
        statuses.append(call(*arguments))
        return statuses[-1]

    monkeypatch.setattr(native.functions(), name, interrupted)
    labels = [str(n) for n in range(1000)]
    with pytest.raises(KeyboardInterrupt):
        train(crfsuite, "", algorithm, data=([[["a"]] * 1000], [labels]))
    assert not statuses
    [worker] = (x for x in threading.enumerate() if x.name == "chaincrf.crfsuite" and x.is_alive())
    has_returned.set()
    worker.join()
    assert statuses == [-1]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_worker_thread_trains_the_same_model(tmp_path, monkeypatch, algorithm):
    train(crfsuite, tmp_path / "expected", algorithm, {"max_iterations": 5})
    monkeypatch.setattr(interrupts, "_LONG_PASS", 0)
    train(crfsuite, tmp_path / "found", algorithm, {"max_iterations": 5})
    assert (tmp_path / "found").read_bytes() == (tmp_path / "expected").read_bytes()
