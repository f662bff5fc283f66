"""The kernels on TensorFlow, with their derivatives.

A sweep (see `tensorflow_sweeps`) gives each row's value with its derivatives, so the backward pass
only weights the rows. The engine sums the gradient over rows, so it is called again in the backward
pass, when the weights are known. The second derivative is the covariance sweep. A third raises.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from chaincrf.engine.checks import NO_HIGHER_DERIVATIVE
from chaincrf.errors import warn
from chaincrf.keras import compat
from chaincrf.keras.kernels import Tensor
from chaincrf.keras.kernels import tensorflow_engine as native
from chaincrf.keras.kernels import tensorflow_sweeps as sweeps
from chaincrf.keras.kernels.tensorflow_xla import Kernel

compat.skip_autograph()

# A weight of 0 gives 0, even times NaN.
_times = tf.math.multiply_no_nan

_FORWARD_MODE = (
    "chaincrf cannot be differentiated by a ForwardAccumulator inside a tf.function: open the "
    "accumulator outside it, or use a GradientTape"
)


def _with_gradient(forward: Callable[..., Any], backward: Kernel) -> Callable[..., Any]:
    """Make `forward`'s first result differentiable, and keep its others for the backward pass.

    `backward(arguments, kept, *upstream)` returns the gradients of the leading arguments.
    """

    def run(*arguments: Tensor) -> Any:
        def function(*arguments: Tensor) -> Any:
            result, *kept = forward(*arguments)

            def gradient(*upstream: Tensor) -> list[Tensor | None]:
                # Only forward mode calls this while tracing, and would silently give zeros.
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


def _refuse_derivative(*unused: Any) -> Any:
    raise NotImplementedError(NO_HIGHER_DERIVATIVE)


_covariance = _with_gradient(lambda *arguments: [sweeps.covariance(*arguments)], _refuse_derivative)


def _hessian_product(
    chain: Sequence[Tensor], by_tag: Tensor, by_transition: Tensor
) -> Sequence[Tensor]:
    """The log-partition's Hessian, times a direction for each row."""
    tags, counts = _covariance(*chain[:3], by_tag, by_transition)
    return tags, tf.reduce_sum(counts, axis=0)


def _rows(sweep: Kernel, sign: int) -> Callable[..., Tensor]:
    """A sweep's first result, twice differentiable. Its Hessian is `sign` times the covariance."""
    derivatives = _with_gradient(
        lambda *arguments: [sweep(*arguments)[1:]],
        lambda chain, _, *direction: [sign * x for x in _hessian_product(chain, *direction)],
    )

    def own_gradient(*inputs: Tensor) -> Any:
        # Sweep again if the forward pass ran on the engine, as under `tape.jacobian`.
        *arguments, by_tag, by_transition, is_kept, weights = inputs
        kept = tf.cond(is_kept, lambda: (by_tag, by_transition), lambda: sweep(*arguments)[1:])
        return _weigh(kept[0], kept[1], weights)

    def second(inputs: Sequence[Tensor], _: Any, *direction: Tensor) -> Sequence[Tensor]:
        *arguments, _, _, _, weights = inputs
        weighted = (_times(x, sign * weights[:, None, None]) for x in direction)
        parts = map(_times, derivatives(*arguments), direction)
        by_weight = tf.add_n([tf.reduce_sum(x, axis=(1, 2)) for x in parts])
        return *_hessian_product(arguments, *weighted), *[None] * (len(inputs) - 3), by_weight

    first = native.routed(own_gradient, native.gradient)
    gradient = _with_gradient(lambda *inputs: [first(*inputs)], second)
    return _with_gradient(
        native.routed(lambda *arguments: (*sweep(*arguments), tf.constant(True)), native.rows),
        # The backward pass may be another graph. `identity` copies the arguments in for `second`.
        lambda arguments, kept, weights: gradient(*map(tf.identity, arguments), *kept, weights),
    )


def _along_path(arguments: Sequence[Tensor], _: Any, weights: Tensor) -> Sequence[Tensor]:
    emissions, transitions, tags, _ = arguments
    _, by_tag, by_transition = sweeps.path_score(emissions, transitions, tags >= 0, tags)
    return _weigh(by_tag, by_transition, weights)


def _of_marginals(chain: Sequence[Tensor], _: Any, by_tag: Tensor) -> Sequence[Tensor]:
    return _hessian_product(
        chain, by_tag, tf.zeros([tf.shape(by_tag)[0], *chain[1].shape], by_tag.dtype)
    )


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


def to_list(tensor: Tensor) -> Any:
    return tensor.numpy().tolist() if tf.executing_eagerly() else None


def assert_in_graph(failed: Tensor, data: Callable[[], list[Any]]) -> None:
    """Make a graph fail with the message `data()`. Under XLA it cannot."""
    tf.cond(failed, lambda: tf.raw_ops.Assert(condition=False, data=data(), summarize=-1), tf.no_op)


def warn_if_untracked(transitions: Any) -> None:
    # Keras 2 took a `tf.Variable` attribute for a weight, and most older models rely on that.
    if isinstance(transitions, tf.Variable):
        warn(
            "transition_params is a tf.Variable, which a Keras 3 model neither trains nor saves: "
            "make it with add_weight. If you train it yourself, pass tf.identity of it"
        )
