"""The CRF layer: it owns the transitions, decodes, and returns what the loss needs."""

import contextlib
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import keras
import numpy as np
from keras import ops

from chaincrf.keras import arguments, compat
from chaincrf.keras.constraints import Constraints
from chaincrf.keras.kernels import Tensor, backend
from chaincrf.tags.schemes import TagSet

_NO_MASK = (
    "CRF got no mask, so it cannot tell padding from tokens. Pass one, as in "
    "CRF()(x, mask=keras.ops.not_equal(token_ids, 0)), or make one with "
    "Embedding(..., mask_zero=True) or a Masking layer. Some layers drop the mask on the way: "
    "Conv1D does. If the data has no padding, say so with CRF(require_mask=False)."
)


@keras.saving.register_keras_serializable(package="chaincrf")
class CRF(keras.layers.Layer):  # type: ignore[misc]
    """A linear-chain CRF on scores (B, L, T), such as those of `Dense(T)`.

    It returns four tensors:

    - `viterbi_tags`, int32 (B, L): the best path, with -1 where the mask is off.
    - `potentials`, (B, L, T): the scores, with the start and end scores and constraints added.
    - `lengths`, int32 (B,): the number of positions that are on.
    - `trans`, (T, T): [i, j] is the score of tag i followed by tag j, or -inf if that is forbidden.

    Args:
        lr_multiplier: m. The weights are stored divided by m and used times m. So a step is m times
            as large under Adam, and m squared times under SGD.
        trans_initializer: initialises the transitions as they are used, and not as they are stored.
        use_boundary: whether to learn start and end scores, which begin at 0.
        constraints: a `TagSet`, or boolean masks `(transitions, start, end)`, true where allowed.
        constrain_loss: whether the constraints hold in the loss. They always hold in
            `viterbi_tags`.
        require_mask: whether a call with no mask is an error. If not, every position is on.
    """

    def __init__(
        self,
        *refused: NoReturn,
        lr_multiplier: float = 1,
        trans_initializer: Any = "glorot_uniform",
        use_boundary: bool = False,
        constraints: TagSet | Sequence[Any] | None = None,
        constrain_loss: bool = True,
        require_mask: bool = True,
        **kwargs: Any,
    ) -> None:
        if refused or "units" in kwargs:  # without it the layer runs, with a tag for each feature
            raise TypeError(
                "CRF takes only keywords, and no number of tags: it has no Dense layer inside. In "
                "place of tfa.layers.CRF(n)(x), write CRF(use_boundary=True)(Dense(n)(x))"
            )
        is_number = isinstance(lr_multiplier, int | float | np.number)
        if not (is_number and 0 < lr_multiplier < math.inf):
            raise ValueError(f"lr_multiplier must be a positive number, got {lr_multiplier!r}")
        super().__init__(**{**kwargs, "autocast": False})
        self.lr_multiplier = float(lr_multiplier)
        self.trans_initializer = keras.initializers.get(trans_initializer)
        self.use_boundary = use_boundary
        self.constrain_loss = constrain_loss
        self.require_mask = require_mask
        self._constraints = None if constraints is None else Constraints(constraints)

    def build(self, input_shape: Any) -> None:
        if len(input_shape) != 3 or not isinstance(input_shape[2], int) or input_shape[2] < 1:
            raise ValueError(
                "CRF takes one tensor of shape (batch, length, tags), with a known number of "
                f"tags, such as the output of Dense(num_tags); got {input_shape}"
            )
        num_tags = input_shape[2]
        if self._constraints is not None and self._constraints.num_tags != num_tags:
            raise ValueError(
                f"constraints has {self._constraints.num_tags} labels, but the input has "
                f"{num_tags} scores at each position: put Dense({self._constraints.num_tags}) "
                "before the CRF"
            )
        self.input_spec = keras.InputSpec(ndim=3, axes={2: num_tags})
        precision = "float64" if self.variable_dtype == "float64" else "float32"
        weight = partial(self.add_weight, dtype=precision, autocast=False)

        def divided(shape: tuple[int, ...], dtype: str | None = None) -> Tensor:
            drawn = ops.convert_to_tensor(self.trans_initializer(shape, dtype=dtype), dtype)
            return drawn / self.lr_multiplier

        # Saved models hold the weights in this order.
        self._transitions = weight((num_tags, num_tags), divided, name="transitions")
        if self.use_boundary:
            self._start = weight((num_tags,), "zeros", name="start_transitions")
            self._end = weight((num_tags,), "zeros", name="end_transitions")

    @property
    def trans(self) -> Tensor:
        """(T, T): the transitions as the layer uses them.

        Its `assign`, `assign_add` and `assign_sub` change the stored weight to match.
        """
        if not self.built:
            raise AttributeError("CRF has no `trans` until it is built: call it on an input first")
        trans = self._chain_scores(self.constrain_loss)[0]
        with contextlib.suppress(AttributeError):  # JAX's tracers take no attributes
            trans.assign = self._assign
            trans.assign_add = lambda delta: self._assign(ops.add(self.trans, delta))
            trans.assign_sub = lambda delta: self._assign(ops.subtract(self.trans, delta))
        return trans

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> tuple[Tensor, ...]:
        self._check_for_mask(mask)
        if mask is None:
            mask = ops.ones_like(inputs[:, :, 0], dtype="bool")
        mask = arguments.as_mask(mask, inputs)
        lengths = arguments.cast(ops.sum(ops.cast(mask, "int32"), axis=1), "int32")
        scores = self._scores(inputs, mask, constrained=True)
        tags = backend.viterbi(*scores, mask)
        if self._constraints is not None and not self.constrain_loss:
            scores = self._scores(inputs, mask, constrained=False)
        return tags, scores[0], lengths, scores[1]

    def compute_output_spec(self, inputs: Any, mask: Any = None) -> tuple[Any, ...]:
        if not compat.follows_a_model(inputs):  # a nested model's mask exists only when it runs
            self._check_for_mask(mask)
        if mask is not None:
            arguments.check_shape("mask", mask, inputs, 2)
        scores = arguments.compute_dtype(inputs, self._transitions)
        shapes = self.compute_output_shape(inputs.shape)
        return tuple(map(keras.KerasTensor, shapes, ("int32", scores, "int32", scores)))

    def compute_output_shape(self, input_shape: Any) -> tuple[tuple[int | None, ...], ...]:
        batch, length, num_tags = input_shape
        return (batch, length), (batch, length, num_tags), (batch,), (num_tags, num_tags)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Any:
        return None if previous_mask is None else (previous_mask, previous_mask, None, None)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "lr_multiplier": self.lr_multiplier,
            "trans_initializer": keras.initializers.serialize(self.trans_initializer),
            "use_boundary": self.use_boundary,
            "constraints": self._constraints and self._constraints.to_config(),
            "constrain_loss": self.constrain_loss,
            "require_mask": self.require_mask,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CRF":
        saved = config.get("constraints")
        return cls(**{**config, "constraints": saved and Constraints.source_in(saved)})

    def _assign(self, trans: Any) -> Tensor:
        stored = self._transitions
        trans = ops.cast(arguments.as_tensor("trans", trans), stored.dtype)
        if tuple(trans.shape) != tuple(stored.shape):
            raise ValueError(f"trans has shape {tuple(stored.shape)}, got {tuple(trans.shape)}")
        new = trans / self.lr_multiplier
        if self._constraints is not None and self.constrain_loss:
            # `trans` shows -inf for a forbidden transition, which must not be stored.
            new = ops.where(self._constraints.masks[0], new, stored.value)
        stored.assign(new)
        return self.trans

    def _check_for_mask(self, mask: Tensor | None) -> None:
        if mask is None and self.require_mask:
            raise ValueError(_NO_MASK)

    def _chain_scores(self, constrained: bool) -> list[Tensor]:
        """The transitions, and then the start and end scores if there are any."""
        weights = [self._transitions, *((self._start, self._end) if self.use_boundary else ())]
        scores = [ops.convert_to_tensor(weight) * self.lr_multiplier for weight in weights]
        if constrained and self._constraints is not None:
            if not self.use_boundary:
                scores += [ops.zeros_like(scores[0][0])] * 2
            pairs = zip(self._constraints.masks, scores, strict=True)
            scores = [ops.where(allowed, part, -math.inf) for allowed, part in pairs]
        return scores

    def _scores(self, inputs: Tensor, mask: Tensor, constrained: bool) -> tuple[Tensor, Tensor]:
        """The potentials, which include the start and end scores, and the transitions."""
        transitions, *ends = self._chain_scores(constrained)
        potentials, transitions = arguments.as_scores(inputs, transitions, "inputs")
        if ends:
            potentials = _add_boundaries(potentials, ends, *_first_and_last(mask))
        return potentials, transitions

    def _narrow(self, potentials: Tensor, mask: Tensor, kept: Tensor) -> Tensor:
        """Fit potentials that were made under `mask` to its subset `kept`: where a row now begins
        or ends at another position, add the start or end scores there."""
        _, *ends = self._chain_scores(self.constrain_loss)
        if not ends:
            return potentials
        pairs = zip(_first_and_last(kept), _first_and_last(mask), strict=True)
        return _add_boundaries(potentials, ends, *(new & ~old for new, old in pairs))


def crf_layers(model: keras.Model) -> list[CRF]:
    return [layer for layer in compat.all_layers(model) if isinstance(layer, CRF)]


def _first_and_last(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Two masks: each row's first position that is on, and its last."""
    ranks = ops.cumsum(ops.cast(mask, "int32"), axis=1)
    return mask & (ranks == 1), mask & (ranks == ranks[:, -1:])


def _add_boundaries(potentials: Tensor, ends: list[Tensor], first: Tensor, last: Tensor) -> Tensor:
    start, end = ends
    # A look-up makes one pass over the potentials, forwards and backwards.
    table = ops.stack([ops.zeros_like(start), start, end, start + end])
    table = arguments.cast(table, arguments.dtype_of(potentials))
    rows = ops.cast(first, "int32") + 2 * ops.cast(last, "int32")
    return potentials + ops.take(table, rows, axis=0)
