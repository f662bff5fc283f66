"""The probabilities of spans."""

from typing import Any

from torch import Tensor

from chaincrf.engine import checks
from chaincrf.engine.interface import NOT_FINITE, Chain, Scores, Spans
from chaincrf.torch.chains import may_read_values, positions_on
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.operators.define import (
    Gradients,
    LastDerivative,
    Operator,
    Tensors,
    define,
    may_check,
    named,
)

_SPANS = "Tensor tags, Tensor bounds, Tensor? before, Tensor? after"


class _Spans(Operator):
    name = "span_log_probs"
    arguments = f"{_SPANS}, bool validate"

    @staticmethod
    def compute(chain: Chain, validate: bool, **fields: Any) -> Tensors:
        spans = Spans(**fields)
        log_probs, suspect = backend_for(chain.emissions).span_log_probs(chain, spans)
        may_look = validate and suspect & NOT_FINITE and may_read_values(log_probs)
        if may_look and log_probs.isnan().any():
            checks.spans_in_range(spans, positions_on(chain), len(chain.start))
        return (log_probs,)

    @staticmethod
    def shapes(chain: Chain, bounds: Tensor, **_: Any) -> Tensors:
        return (chain.emissions.new_empty(bounds.shape[0]),)

    @staticmethod
    def backward(grad: Tensor, *, chain: Chain, validate: bool, **fields: Any) -> Gradients:
        return named(Scores(*_call_gradient(chain, weights=grad, **fields)))


class _SpanGradient(LastDerivative):
    name = "span_gradient"
    arguments = f"{_SPANS}, Tensor weights"

    @staticmethod
    def compute(chain: Chain, weights: Tensor, **fields: Any) -> Tensors:
        return tuple(backend_for(chain.emissions).span_gradient(chain, Spans(**fields), weights))


_call, _call_gradient = define(_Spans), define(_SpanGradient)


def span_log_probs(chain: Chain, spans: Spans, validate: bool) -> Tensor:
    """(N,): the log-probability of each span."""
    tags, bounds, before, after = spans
    validate = validate and may_check(chain.emissions)
    return _call(chain, tags=tags, bounds=bounds, before=before, after=after, validate=validate)[0]
