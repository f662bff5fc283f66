"""The kernels on TensorFlow, with their derivatives.

A sweep gives each row's value together with its derivatives, so the way back only weighs the rows.
The engine sums over rows, so it waits for the weights. The gradient of the gradient is the
covariance sweep, and a derivative past it raises.
"""

import string
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from chaincrf.engine.checks import NO_HIGHER_DERIVATIVE
from chaincrf.keras.kernels import Tensor
from chaincrf.keras.kernels import tensorflow_engine as native
from chaincrf.keras.kernels import tensorflow_sweeps as sweeps
from chaincrf.keras.kernels.tensorflow_xla import Kernel

# AutoGraph would take seconds to rewrite code that has no branch on a tensor.
as_written = tf.autograph.experimental.do_not_convert
# What has weight 0 counts for nothing, even if it is NaN.
_times = tf.math.multiply_no_nan

_FORWARD_MODE = (
    "chaincrf cannot be differentiated by a ForwardAccumulator inside a tf.function: open the "
    "accumulator outside it, or use a GradientTape"
)


def _with_gradient(forward: Callable[..., Any], backward: Kernel) -> Callable[..., Any]:
    """`backward(arguments, results, *upstream)` gives the gradients of the first few arguments."""

    def run(*arguments: Tensor) -> Any:
        def function(*arguments: Tensor) -> Any:
            result, *kept = forward(*arguments)

            def gradient(*upstream: Tensor) -> list[Tensor | None]:
                # Only forward mode asks this early. In a graph it would drop the answer, for zeros.
                if is_tracing:
                    raise NotImplementedError(_FORWARD_MODE)
                found = backward(arguments, kept, *upstream)
                return [*found, *[None] * (len(arguments) - len(found))]

            return result, gradient

        is_tracing = not tf.executing_eagerly()
        result = tf.custom_gradient(function)(*arguments)
        is_tracing = False
        return result

    return run


def _weigh(by_tag: Tensor, by_transition: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    weights = weights[:, None, None]
    return _times(by_tag, weights), tf.reduce_sum(_times(by_transition, weights), axis=0)


def _too_high(*unused: Any) -> Any:
    raise NotImplementedError(NO_HIGHER_DERIVATIVE)


_covariance = _with_gradient(lambda *arguments: [sweeps.covariance(*arguments)], _too_high)


def _curvature(chain: Sequence[Tensor], by_tag: Tensor, by_transition: Tensor) -> Sequence[Tensor]:
    """The log-partition's Hessian, times a direction for each row."""
    tags, counts = _covariance(*chain[:3], by_tag, by_transition)
    return tags, tf.reduce_sum(counts, axis=0)


def _rows(sweep: Kernel, sign: int) -> Callable[..., Tensor]:
    """A sweep's first result, twice differentiable. Its Hessian is `sign` times the covariance."""
    slopes = _with_gradient(
        lambda *arguments: [sweep(*arguments)[1:]],
        lambda chain, _, *direction: [sign * x for x in _curvature(chain, *direction)],
    )

    def own_gradient(*inputs: Tensor) -> Any:
        # The way forward may have gone by the engine, as under `tape.jacobian`, and kept nothing.
        *arguments, by_tag, by_transition, is_kept, weights = inputs
        kept = tf.cond(is_kept, lambda: (by_tag, by_transition), lambda: sweep(*arguments)[1:])
        return _weigh(kept[0], kept[1], weights)

    def second(inputs: Sequence[Tensor], _: Any, *direction: Tensor) -> Sequence[Tensor]:
        *arguments, _, _, _, weights = inputs
        weighted = (_times(x, sign * weights[:, None, None]) for x in direction)
        parts = map(_times, slopes(*arguments), direction)
        by_weight = tf.add_n([tf.reduce_sum(x, axis=(1, 2)) for x in parts])
        return *_curvature(arguments, *weighted), *[None] * (len(inputs) - 3), by_weight

    first = native.routed(own_gradient, native.gradient)
    gradient = _with_gradient(lambda *inputs: [first(*inputs)], second)
    return _with_gradient(
        native.routed(lambda *arguments: (*sweep(*arguments), tf.constant(True)), native.rows),
        # The way back may be a graph of its own, and `second` can read only what that one holds.
        lambda arguments, kept, weights: gradient(*map(tf.identity, arguments), *kept, weights),
    )


def _along_path(arguments: Sequence[Tensor], _: Any, weights: Tensor) -> Sequence[Tensor]:
    emissions, transitions, tags, _ = arguments
    _, by_tag, by_transition = sweeps.path_score(emissions, transitions, tags >= 0, tags)
    return _weigh(by_tag, by_transition, weights)


def _of_marginals(chain: Sequence[Tensor], _: Any, by_tag: Tensor) -> Sequence[Tensor]:
    return _curvature(chain, by_tag, tf.zeros([tf.shape(by_tag)[0], *chain[1].shape], by_tag.dtype))


log_partition = _rows(sweeps.log_partition, 1)
log_likelihood = _rows(sweeps.log_likelihood, -1)
path_score = _with_gradient(sweeps.path_score, lambda _, kept, w: _weigh(kept[0], kept[1], w))
marginals = _with_gradient(
    native.routed(lambda *chain: sweeps.log_partition(*chain)[1:2], native.marginals), _of_marginals
)
_viterbi = native.routed(sweeps.viterbi, native.viterbi)
_best_score = _with_gradient(lambda *arguments: arguments[3:], _along_path)


def viterbi(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    return _viterbi(emissions, transitions, mask)[0]


def scored_viterbi(emissions: Tensor, transitions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    tags, score = _viterbi(emissions, transitions, mask)
    return tags, _best_score(emissions, transitions, tags, score)


def is_readable(tensor: Tensor) -> bool:
    return not tf.is_symbolic_tensor(tensor)


def refuse_in_graph(flags: Tensor, message: str, values: dict[str, Tensor]) -> None:
    """An assertion, which XLA passes over. Its data are only text and int32, which XLA accepts."""

    def flat(x: Tensor) -> Tensor:  # never empty, as argmax requires
        return tf.pad(tf.reshape(tf.cast(x, tf.int32), [-1]), [[0, 1]])

    first, width = tf.argmax(flat(flags), 0, tf.int32), tf.maximum(tf.shape(flags)[1], 1)
    fields = {key: tf.gather(flat(value), first) for key, value in values.items()}
    fields |= {"row": first // width, "position": first % width}
    data = []
    for words, key, _, _ in string.Formatter().parse(message):
        data += [words.strip(), *([fields[key]] if key else [])]
    tf.debugging.Assert(~tf.reduce_any(flags), data)
