"""`torch.compile` and `torch.export` keep the CRF whole, at every size, with its gradient."""

import io

import pytest
import torch
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from chaincrf import CRF
from chaincrf.torch import native
from tests.torch.export.models import BIO, LOSSES, SEARCHES, Model, batch, with_gradients

QUERIES = LOSSES | SEARCHES
# With no maximum, torch 2.7 cannot export `x[:, None]`.
FREE = [{0: Dim("batch", max=10**6), 1: Dim("length", max=10**6)}] * 3


@pytest.fixture(autouse=True)
def _fresh_compiler(monkeypatch):
    torch.compiler.reset()
    # With pytest's handler on it, the compiler formats a trace of all that it does.
    monkeypatch.setattr(torch._logging._internal.trace_log, "handlers", [])


@pytest.mark.parametrize("name", QUERIES)
def test_one_graph_serves_every_size(name):
    model = Model(QUERIES[name])
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for run, size in enumerate([(4, 9), (6, 11), (2, 2)]):
        inputs = batch(*size)
        with torch._dynamo.config.patch(error_on_recompile=run > 0):
            assert_close(with_gradients(compiled, inputs), with_gradients(model, inputs))


@pytest.mark.parametrize("name", QUERIES)
def test_the_graph_is_whole_at_a_fixed_size_too(name):
    model, inputs = Model(QUERIES[name]), batch(2, 4)
    assert_close(torch.compile(model, backend="eager", fullgraph=True)(*inputs), model(*inputs))


def test_the_default_compiler_runs_the_native_kernels(monkeypatch):
    monkeypatch.delenv("CHAINCRF_BACKEND", raising=False)
    crf, time_major = CRF(len(BIO), True, constraints=BIO), CRF(len(BIO))

    def step(emissions, tags, mask):
        loss = crf.loss(emissions, tags, mask) - time_major(emissions.transpose(0, 1), tags.T)
        return loss, crf.distribution(emissions, mask).viterbi().tags

    calls = []
    run = native.Native._run
    monkeypatch.setattr(native.Native, "_run", lambda *args: calls.append(1) or run(*args))
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for size in [(4, 9), (6, 11)]:
        _, tags, mask = batch(*size)
        emissions = torch.randn(*size, len(BIO), requires_grad=True)
        leaves, results = [emissions, *crf.parameters(), *time_major.parameters()], []
        for function in (step, compiled):
            calls.clear()
            loss, best = function(emissions, tags, mask)
            results.append([loss, best, torch.autograd.grad(loss, leaves)])
            assert len(calls) == 3
        assert_close(*results)


@pytest.mark.parametrize(
    ("tag", "message"), [(7, "tag 7 at row 1, position 0"), (2, "start -> I-X is not allowed")]
)
def test_a_compiled_model_names_a_bad_tag(tag, message):
    compiled = torch.compile(Model(LOSSES["loss"]), backend="aot_eager", fullgraph=True)
    features, tags, mask = batch(2, 4)
    compiled(features, tags, mask)
    tags[1, 0] = tag
    with pytest.raises(ValueError, match=message):
        compiled(features, tags, mask)


def test_decode_steps_out_of_a_compiled_model():
    model = Model(lambda crf, emissions, tags, mask: crf.decode(emissions, mask))
    compiled = torch.compile(model, backend="aot_eager")
    for size in [(2, 7), (2, 7), (3, 4)]:
        inputs = batch(*size)
        assert compiled(*inputs) == model(*inputs)


def test_a_compiled_sample_is_drawn_anew():
    model = Model(lambda crf, emissions, tags, mask: crf.distribution(emissions, mask).sample(9))
    compiled, inputs = torch.compile(model, backend="aot_eager", fullgraph=True), batch(2, 7)
    first, second = compiled(*inputs), compiled(*inputs)
    assert ((first >= 0) == inputs[2][:, None]).all() and not torch.equal(first, second)


@pytest.mark.parametrize("name", QUERIES)
def test_an_exported_program_runs_and_trains_at_other_sizes(name):
    model = Model(QUERIES[name])
    program = torch.export.export(model, batch(2, 7), dynamic_shapes=FREE)
    for size in [(4, 11), (3, 2)]:
        inputs = batch(*size)
        assert_close(with_gradients(program.module(), inputs), with_gradients(model, inputs))


@pytest.mark.parametrize("strict", [False, True])
def test_a_program_exported_without_gradients_saves_loads_and_trains(strict):
    model, stream = Model(LOSSES["loss"]), io.BytesIO()
    with torch.no_grad():
        program = torch.export.export(model, batch(2, 7), dynamic_shapes=FREE, strict=strict)
    torch.export.save(program.run_decompositions(), stream)
    loaded, inputs = torch.export.load(stream).module(), batch(4, 11)
    assert_close(with_gradients(loaded, inputs), with_gradients(model, inputs))


@pytest.mark.parametrize(
    "capture",
    [
        lambda m, x: torch.export.export(m, x, strict=False),
        lambda m, x: torch.export.export(m, x, strict=True),
        lambda m, x: torch.compile(m, backend="eager", fullgraph=True)(*x),
        lambda m, x: make_fx(m)(*x),
    ],
)
def test_capturing_decode_points_to_viterbi(capture):
    model = Model(lambda crf, emissions, tags, mask: crf.decode(emissions, mask))
    with pytest.raises(RuntimeError, match=r"viterbi\(\) returns tensors"):
        capture(model, batch(2, 7))


def test_an_fx_graph_is_right_on_other_values():
    model, inputs = Model(LOSSES["loss"]), batch(2, 7)
    assert_close(make_fx(model)(*batch(2, 7))(*inputs), model(*inputs))


def operator_samples():
    _, tags, mask = batch(2, 4)
    # Time-major, so that a result laid out like its input would show.
    emissions = torch.randn(4, 2, len(BIO)).transpose(0, 1)
    crf, weights = CRF(len(BIO), constraints=BIO), torch.rand(2)
    scores = [emissions, crf.transitions, crf.start_transitions, crf.end_transitions]
    scores = [part.detach() for part in scores]
    checks = True, True, True, crf._labels, None
    return [*scores, mask, crf._moves], {
        "total": (tags, -100, weights, -1.0, False, True, True, *checks),
        "rows": (tags, None, *checks),
        "gradient": (weights, tags, None),
        "marginals": (),
        "log_marginals": (),
        "log_marginals_gradient": (torch.zeros(2, 4, len(BIO)),),
        "entropy": (None,) * 4,
        "covariance": (weights, *scores),
        "top_k": (2,),
        "sample": (torch.rand(2, 3, 4, dtype=torch.float64),),
        "span_log_probs": (tags, torch.tensor([[0, 0, 2]]), None, None, True),
        "span_gradient": (tags, torch.tensor([[0, 0, 2]]), None, None, torch.ones(1)),
    }


@pytest.mark.parametrize("forced", ["native", "portable"])
def test_each_operator_does_what_it_tells_the_compiler(monkeypatch, forced):
    monkeypatch.setenv("CHAINCRF_BACKEND", forced)
    chain, samples = operator_samples()
    for name, rest in samples.items():
        operator = getattr(torch.ops.chaincrf, name).default
        report = torch.library.opcheck(
            operator, (*chain, *rest), test_utils=("test_schema", "test_faketensor")
        )
        assert set(report.values()) == {"SUCCESS"}
        results = operator(*chain, *rest)
        assert all(r.is_contiguous() for r in (results if type(results) is tuple else [results]))
