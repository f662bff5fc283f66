"""The CRF layer, which holds the parameters and calls the operators."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from chaincrf.engine.interface import Chain, Objective
from chaincrf.tags.schemes import TagSet
from chaincrf.torch import arguments, misuse
from chaincrf.torch.chains import lower_huge, not_below_zero, positions_on, without_shifts
from chaincrf.torch.compat import is_traced
from chaincrf.torch.constraints import DeviceCopies, table
from chaincrf.torch.distribution import LinearChain
from chaincrf.torch.operators import scripting
from chaincrf.torch.operators.likelihood import Checks, bad_costs
from chaincrf.torch.operators.rows import log_partition, rows
from chaincrf.torch.operators.top_k import decode
from chaincrf.torch.operators.total import total

_REDUCTIONS = ("none", "sum", "mean", "token_mean")
_WEIGHTS = ("start_transitions", "end_transitions", "transitions")
_FIRST_RANGE = (-0.1, 0.1)


class CRF(nn.Module):
    """A linear-chain conditional random field (Lafferty et al. 2001): a drop-in for pytorch-crf's.

    Emissions are (L, B, T), and tags and masks are (L, B). With `batch_first`, they are (B, L, T)
    and (B, L). A position where the mask is zero is cut out of the chain.

    Args:
        num_tags: T.
        batch_first: whether the batch is the first dimension.
        constraints: a `TagSet`, or boolean masks `(transitions, start, end)` that are true where
            allowed. They are fixed for the layer's life, and are not in its state dict.
        constrain_loss: whether the constraints also hold in `forward` and the two losses.
        validate: whether to run the checks that read tensor values. Without them, a tag out of
            range gives NaN for its row.

    Attributes:
        transitions: (T, T), where [i, j] is the score of tag i followed by tag j.
        start_transitions: (T,), the score of each first tag.
        end_transitions: (T,), the score of each last tag.
    """

    # None in a scripted layer. A cast, since TorchScript would try to compile an annotation.
    _masks_passed = cast(misuse.MaskCounts | None, None)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        misuse.check_overrides(cls)

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        *,
        constraints: TagSet | Sequence[Any] | None = None,
        constrain_loss: bool = True,
        validate: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if num_tags <= 0:
            raise ValueError(f"invalid number of tags: {num_tags}")
        super().__init__()
        self.num_tags = operator.index(num_tags)  # TorchScript takes no NumPy integer
        self.batch_first = batch_first
        self.constrain_loss = constrain_loss
        self.validate = validate
        # Pickled and scripted layers hold this name.
        self._moves = None if constraints is None else table(constraints, num_tags)
        self._labels = list(constraints.labels) if isinstance(constraints, TagSet) else None
        self._copies = DeviceCopies()
        self._masks_passed = {}
        # Zeros, since some loaders switch `nn.init` off while they build a model.
        self.start_transitions = nn.Parameter(torch.zeros(num_tags, device=device, dtype=dtype))
        self.end_transitions = nn.Parameter(torch.zeros(num_tags, device=device, dtype=dtype))
        self.transitions = nn.Parameter(torch.zeros(num_tags, num_tags, device=device, dtype=dtype))
        self._place_constraints()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter from uniform(-0.1, 0.1)."""
        for name in _WEIGHTS:
            nn.init.uniform_(getattr(self, name), *_FIRST_RANGE)

    def extra_repr(self) -> str:
        constrained = "" if self._moves is None else ", constrained"
        return f"num_tags={self.num_tags}{constrained}"

    def forward(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """The log-likelihood of `tags`. To train, negate it or call `loss`.

        Args:
            mask: it must be on at each row's first position.
            reduction: "none" gives (B,), and "sum" adds the rows. "mean" divides that sum by B, and
                "token_mean" by the number of positions that are on.
        """
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            result: Tensor = torch.ops.chaincrf.forward(
                self.transitions, self.start_transitions, self.end_transitions, self._moves,
                self._labels, self.num_tags, self.batch_first, self.constrain_loss, self.validate,
                emissions, tags, mask, reduction,
            )  # fmt: skip
        else:
            chain = self._chain(emissions, mask, self.constrain_loss, tags)
            objective = Objective(self._tags(tags, emissions), per_token=_per_token(reduction))
            result = _reduce(chain, objective, reduction, self._checks(True, None))
        return result

    def loss(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        *,
        reduction: str = "mean",
        ignore_index: int | None = -100,
        sample_weight: Tensor | None = None,
        cost: Tensor | None = None,
    ) -> Tensor:
        """The negative log-likelihood of `tags`, under any mask.

        Args:
            reduction: as in `forward`.
            ignore_index: a position that holds this tag is off. With None, the mask alone decides.
            sample_weight: (B,), multiplies each row's loss and leaves the divisor as it is. A row
                of weight 0 counts for nothing, even if its loss is NaN.
            cost: (T, T), indexed [gold, predicted], non-negative with a zero diagonal. It is added
                to the scores inside the partition function (softmax-margin, Gimpel and Smith 2010).
        """
        chain = self._chain(emissions, mask, self.constrain_loss, tags)
        tags = self._tags(tags, emissions)
        if cost is not None:
            arguments.check_shape("cost", cost, (self.num_tags, self.num_tags), emissions)
            # A bad cost is made NaN, so that the kernel flags it and valid calls need no check.
            usable = cost.to(chain.emissions.dtype).where(~bad_costs(cost).any(), torch.nan)
            # The diagonal is zero, so the gold path's own score stays as it is.
            margins = nn.functional.embedding(tags.clamp(0, self.num_tags - 1), usable)
            chain = chain.with_scores(emissions=lower_huge(chain.emissions, 2) + margins)
        weights = _weights(sample_weight, chain)
        objective = Objective(tags, ignore_index, weights, -1.0, _per_token(reduction))
        return _reduce(chain, objective, reduction, self._checks(False, cost))

    def partial_loss(
        self,
        emissions: Tensor,
        allowed: Tensor,
        mask: Tensor | None = None,
        *,
        reduction: str = "mean",
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        """The loss for partial labels: minus the log-probability of all paths that fit `allowed`.

        `allowed` is boolean, shaped as the emissions, and true for each tag that a position may
        take. A row where it leaves no path has loss +inf. See Tsuboi et al. (2008).
        """
        chain = without_shifts(self._chain(emissions, mask, self.constrain_loss))
        arguments.check_flags("allowed", allowed, emissions.shape, emissions)
        objective = Objective(
            None, None, _weights(sample_weight, chain), 1.0, _per_token(reduction)
        )
        restricted = arguments.restrict(
            chain, allowed if self.batch_first else allowed.transpose(0, 1)
        )
        inside = log_partition(restricted)
        losses = log_partition(chain) - inside
        losses = not_below_zero(losses).masked_fill(inside.isneginf(), torch.inf)
        return _weigh(losses, chain, objective, reduction)

    @torch.jit.export
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """Each row's best path, as a list with one tag for each position that is on.

        The mask must be on at each row's first position. A row with no possible path, or with NaN
        or +inf among its scores, is a `ValueError`.
        """
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            paths: list[list[int]] = torch.ops.chaincrf.decode(
                self.transitions, self.start_transitions, self.end_transitions, self._moves,
                self._labels, self.num_tags, self.batch_first, self.constrain_loss, self.validate,
                emissions, mask,
            )  # fmt: skip
        else:
            paths = decode(self._chain(emissions, mask, True), self.validate)
        return paths

    def distribution(
        self,
        emissions: Tensor,
        mask: Tensor | None = None,
        *,
        allowed: Tensor | None = None,
        extra_transitions: Tensor | None = None,
    ) -> LinearChain:
        """A `LinearChain`, for marginals, k best paths and more. It needs `batch_first=True`.

        Args:
            mask: any mask.
            allowed: (B, L, T) boolean. The distribution is then over the paths that fit it.
            extra_transitions: (B or 1, L or 1, T, T), added to the layer's transitions under its
                constraints. [b, t] scores the step into position t.
        """
        if not self.batch_first:
            raise ValueError(
                "distribution needs a layer made with batch_first=True: "
                "its arguments and results all have the batch first"
            )
        chain = self._chain(emissions, mask, True)
        if extra_transitions is not None:
            chain = arguments.add_transitions(chain, extra_transitions)
        return LinearChain._of(chain, allowed, self.validate)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "CRF":
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._place_constraints()
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "constraints" and type(self) is CRF:  # a subclass may have a use for the name
            raise AttributeError(
                "a layer's constraints are fixed when it is made: make a new one with "
                "CRF(..., constraints=...) and give it this one's state_dict()"
            )
        super().__setattr__(name, value)
        if name in _WEIGHTS and misuse.is_filling_missing_weights():
            nn.init.uniform_(getattr(self, name), *_FIRST_RANGE)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A layer pickled by pytorch-crf has none of these.
        plain = {"constrain_loss": True, "validate": True, "_moves": None, "_labels": None}
        fresh = {"_copies": DeviceCopies(), "_masks_passed": {}}
        super().__setstate__(plain | state | fresh)  # type: ignore[no-untyped-call]
        self._place_constraints()

    def _place_constraints(self) -> None:
        """Copy the constraints to the weights' device. Inside a CUDA graph it would be too late."""
        if self._moves is not None:
            self._copies.beside(self._moves, self.transitions)

    def _chain(
        self, emissions: Tensor, mask: Tensor | None, constrained: bool, tags: Tensor | None = None
    ) -> Chain:
        arguments.check_emissions(emissions, self.num_tags)
        given, mask = mask, arguments.as_mask(mask, emissions)
        if misuse.may_check_mask(given, mask) and self.validate and self._masks_passed is not None:
            misuse.check_mask(given, tags, self.num_tags, self._masks_passed)
        if not self.batch_first:
            emissions, mask = emissions.transpose(0, 1), None if mask is None else mask.T
        constraints = self._moves if constrained else None
        if constraints is not None:
            constraints = self._copies.beside(constraints, emissions)
        weights = self.transitions, self.start_transitions, self.end_transitions
        return arguments.make_chain(emissions, *weights, mask, constraints)

    def _tags(self, tags: Tensor, emissions: Tensor) -> Tensor:
        arguments.check_per_position("tags", tags, emissions)
        tags = arguments.as_indices("tags", tags)
        return tags if self.batch_first else tags.T

    def _checks(self, first_position: bool, cost: Tensor | None) -> Checks:
        if not self.validate:
            return Checks()
        return Checks(True, True, first_position, self._labels, cost)


scripting.register(CRF)


def _weights(sample_weight: Tensor | None, chain: Chain) -> Tensor | None:
    if sample_weight is None:
        return None
    emissions = chain.emissions
    arguments.check_shape("sample_weight", sample_weight, emissions.shape[:1], emissions)
    return sample_weight.to(emissions.dtype)


def _per_token(reduction: str) -> bool:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"invalid reduction: {reduction}; expected {', '.join(_REDUCTIONS)}")
    return reduction == "token_mean"


def _reduce(chain: Chain, objective: Objective, reduction: str, wanted: Checks) -> Tensor:
    """The reduced log-likelihood. The kernel sums the rows, unless autograd has to see each."""
    if reduction != "none" and _is_constant(objective.weights):
        return total(chain, objective, reduction == "mean", wanted)
    return _weigh(rows(chain, objective, wanted), chain, objective, reduction)


def _is_constant(weights: Tensor | None) -> bool:
    """Whether no derivative can be asked for. Under a transform, `requires_grad` does not tell."""
    return weights is None or not (
        weights.requires_grad
        or is_traced(weights)
        or forward_ad.unpack_dual(weights).tangent is not None  # type: ignore[no-untyped-call]
    )


def _weigh(values: Tensor, chain: Chain, objective: Objective, reduction: str) -> Tensor:
    if objective.weights is not None:
        values = objective.weights * values.where(values.isfinite() | (objective.weights != 0), 0)
    if reduction == "sum":
        values = values.sum()
    elif reduction != "none":
        counted = positions_on(chain, objective) if objective.per_token else torch.ones_like(values)
        values = values.sum() / counted.sum().clamp(min=1)
    return (values * objective.scale).to(chain.emissions.dtype)
