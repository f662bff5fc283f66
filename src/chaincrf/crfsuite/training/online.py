"""The algorithms that learn from one sequence at a time. csrc/sparse/train.cpp runs each pass."""

import math
from typing import Any

import numpy as np

from chaincrf.crfsuite import native
from chaincrf.crfsuite.native import Array, address, checked
from chaincrf.crfsuite.training.lbfgs import Iterations, has_stalled
from chaincrf.crfsuite.training.problem import Problem
from chaincrf.engine import structs

_NUMBERS = {"l2sgd": 0, "ap": 1, "pa": 2, "arow": 3}  # as in csrc/sparse/api.h


def descend(problem: Problem) -> Iterations:
    """SGD on the L2-regularised likelihood. It yields the weights of the best pass so far."""
    options, random = problem.options, np.random.default_rng(0)
    weights, losses = problem.start(), list[float]()
    shrink = 2 * options["c2"] / len(problem.rows)

    def loss_of(weights: Array, rows: Array, rate: float, step: int = 0) -> float:
        loss = _epoch(problem, "l2sgd", rows, weights, step=step, rate=rate, shrink=shrink)
        return loss + shrink / 2 * len(rows) * float(np.square(weights).sum())

    sample = random.permutation(problem.rows)[: int(options["calibration.samples"])]
    rate = _calibrated(options, lambda rate: loss_of(weights.copy(), sample, rate))
    best = weights
    for epoch in range(options["max_iterations"]):
        rows = random.permutation(problem.rows)
        losses.append(loss_of(weights, rows, rate, epoch * len(rows)))
        if not math.isfinite(losses[-1]):
            raise OverflowError("the loss is not finite")
        if losses[-1] == min(losses):
            best = weights.copy()
        yield best, {"loss": losses[-1], "feature_norm": math.sqrt(np.square(best).sum())}
        if has_stalled(losses, options):
            return


def _calibrated(options: Any, loss_at: Any) -> float:
    """The learning rate with the lowest loss. Tries rising rates while they help, then falling."""
    first, factor, before = options["calibration.eta"], options["calibration.rate"], loss_at(0.0)
    losses: dict[float, float] = {}
    for rate, change in ((first, factor), (first / factor, 1 / factor)):
        wanted = options["calibration.candidates"]
        while wanted and len(losses) < options["calibration.max_trials"]:
            loss = loss_at(rate)
            losses[rate] = loss if math.isfinite(loss) else math.inf
            if losses[rate] >= before and change > 1:
                break
            wanted, rate = wanted - (losses[rate] < before), rate * change
    return min(losses, key=losses.__getitem__)


def learn_from_mistakes(problem: Problem, algorithm: str) -> Iterations:
    """The averaged perceptron, passive-aggressive or AROW."""
    options, random, weights = problem.options, np.random.default_rng(0), problem.start()
    extra = np.full_like(weights, options.get("variance", 0))
    settings = {"slack": options.get("gamma", 0), "is_sensitive": options.get("error_sensitive", 0)}
    if options.get("type") == 1:
        settings["max_step"] = options["c"]
    elif options.get("type") == 2:
        settings["slack"] = 0.5 / options["c"]
    for epoch in range(options["max_iterations"]):
        rows = random.permutation(problem.rows)
        loss = _epoch(problem, algorithm, rows, weights, extra, step=epoch * len(rows), **settings)
        kept = weights
        if options.get("averaging", algorithm == "ap"):
            kept = weights - extra / ((epoch + 1) * len(rows) + 1)
        logged = kept if algorithm == "ap" else weights  # as in CRFsuite
        yield kept, {"loss": loss, "feature_norm": math.sqrt(np.square(logged).sum())}
        if loss / len(rows) < options["epsilon"] or (algorithm == "arow" and not loss):
            return


def _epoch(
    problem: Problem,
    name: str,
    rows: Array,
    weights: Array,
    extra: Array | None = None,
    **given: Any,
) -> float:
    """One pass over the rows, which updates `weights` and `extra`. Returns its loss."""
    loss = np.zeros(1)
    defaults = {"rate": 0, "shrink": 0, "max_step": math.inf, "slack": 0, "is_sensitive": 0}
    arguments = structs.EpochArgs.pack(
        sequences=problem.sequences,
        rows=address(rows),
        count=len(rows),
        algorithm=_NUMBERS[name],
        weights=address(weights),
        extra=address(extra),
        loss=address(loss),
        **(defaults | given),
    )
    if checked(native.functions().epoch(problem.features.packed(), arguments, problem.matrices)):
        raise OverflowError("a score is not finite")
    return float(loss[0])
