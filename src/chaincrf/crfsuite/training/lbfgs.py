"""L-BFGS (Nocedal 1980), and for an L1 term OWL-QN (Andrew and Gao 2007).

The two-loop recursion works on the dot products of the stored vectors (Chen et al. 2014). So an
iteration reads the vectors themselves only twice, on the engine's threads.
"""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from chaincrf.crfsuite import native
from chaincrf.crfsuite.native import Array, address, checked
from chaincrf.crfsuite.training.problem import Problem
from chaincrf.engine import library, structs

Iterations = Iterator[tuple[Array, dict[str, Any]]]
"""After each iteration, the weights and the figures for the log."""

_DECREASE, _CURVATURE = 1e-4, 0.9  # Wolfe's two conditions
_TOKENS_PER_THREAD = 2000


def minimise(problem: Problem) -> Iterations:
    options, search = problem.options, _Search(problem)
    losses = [search.loss_at(0)[0]]
    if not math.isfinite(losses[0]):
        raise OverflowError("the loss is not finite")
    norm, slope = search.accept(remember=False)
    while slope > options["epsilon"] * max(norm, 1):
        found = search.line_search(losses[-1], 1 if len(losses) > 1 else 1 / slope)
        if found is None:  # no step lowers the loss by more than a rounding error
            if not norm:
                message = "No step lowers the loss, so all weights are 0. Scale down large features"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            return
        loss, step, trials = found
        losses.append(loss)
        norm, slope = search.accept(remember=True)
        yield (
            search.origin,
            {
                "loss": loss,
                "feature_norm": norm,
                "error_norm": slope,
                "active_features": int(np.count_nonzero(search.origin)),
                "linesearch_trials": trials,
                "linesearch_step": step,
            },
        )
        if has_stalled(losses, options) or len(losses) - 1 == options["max_iterations"]:
            return


def has_stalled(losses: list[float], options: Any) -> bool:
    """Whether the loss fell by less than the share `delta` over the last `period` iterations."""
    period = options["period"]
    return bool(
        0 < period < len(losses)
        and losses[-1 - period] - losses[-1] < options["delta"] * losses[-1]
    )


class _Search:
    """The state of the optimiser. The struct `Search` in csrc/sparse/api.h names its vectors."""

    def __init__(self, problem: Problem) -> None:
        self._options, self._run, size = problem.options, native.functions(), problem.features.size
        self._memories = memories = min(
            self._options["num_memories"], self._options["max_iterations"] or 2**31
        )
        lengths = np.diff(problem.data.bounds)[problem.rows]
        rows = problem.rows[np.argsort(-lengths, kind="stable")]
        threads = 0, min(library.own_threads(), 1 + int(lengths.sum()) // _TOKENS_PER_THREAD)
        self.origin = problem.start()
        self._sums, self._loss = np.zeros(2 + 4 * memories), np.zeros(1)
        vectors = {
            name: np.zeros(size) for name in ("point", "origin_gradient", "steepest", "direction")
        }
        vectors["gradient"] = np.zeros((threads[1], size))
        vectors["history"] = np.zeros((2 * memories, size), np.float32)
        vectors |= {"origin": self.origin, "sums": self._sums}
        self._kept_alive = problem, vectors, rows  # the structs hold only addresses
        addresses = {name: address(vector) for name, vector in vectors.items()}
        self._search = structs.Search.pack(
            size=size, memories=memories, c1=self._options["c1"], threads=threads, **addresses
        )
        self._objective = (
            problem.features.packed(),
            structs.LossArgs.pack(
                sequences=problem.sequences,
                rows=address(rows),
                count=len(rows),
                weights=addresses["point"],
                c2=self._options["c2"],
                matrices=problem.matrices,
                gradients=addresses["gradient"],
                loss=address(self._loss),
                threads=threads,
            ),
        )
        self._slots: list[int] = []  # the history's lines in use, the oldest first
        # The dot product of each line of the history with each gradient change, and `steepest`.
        self._products = np.zeros((2 * memories, memories + 1))
        # The direction's coefficients: one for each line of the history, and one for `steepest`.
        self._factors = np.zeros(2 * memories + 1)
        self._factors_address = address(self._factors)

    def loss_at(self, step: float) -> tuple[float, float]:
        """Move along the direction. Returns the loss there, and its first-order change."""
        checked(self._run.search_move(self._search, step))
        norm, expected_change = self._sums[:2].tolist()
        checked(self._run.loss(*self._objective))
        return float(self._loss[0] + self._options["c1"] * norm), expected_change

    def accept(self, remember: bool) -> tuple[float, float]:
        """Make this point the origin. Returns the norms of the weights and the pseudo-gradient."""
        memories, free = self._memories, set(range(self._memories)).difference(self._slots)
        slot = min(free) if free else self._slots.pop(0)
        checked(self._run.search_accept(self._search, slot))
        by_change, self._products[:, -1] = self._sums[2:].reshape(2, -1)
        self._products[:, slot] = by_change
        self._products[memories + slot, :-1] = by_change[memories:]
        if remember and by_change[slot] > 0:  # the update needs positive curvature
            self._slots.append(slot)
        return math.sqrt(self._sums[0]), math.sqrt(self._sums[1])

    def line_search(self, start: float, step: float) -> tuple[float, float, int] | None:
        """Find a step that meets Wolfe's conditions, or with an L1 term only the first of them.

        Returns its loss, its length and the count of trials, or None if there is no such step.
        """
        self._find_direction()
        first_slope, method = float(self._sums[0]), self._options["linesearch"]
        if not first_slope < 0:
            return None
        short, long = (0.0, first_slope), (math.inf, 0.0)  # steps, each with its slope
        for trial in range(1, self._options["max_linesearch"] + 1):
            loss, expected_change = self.loss_at(step)
            has_fallen = loss <= start + _DECREASE * expected_change and loss < start
            if self._options["c1"]:
                if has_fallen:
                    return loss, step, trial
                step /= 2
                continue
            checked(self._run.search_slope(self._search))
            slope = float(self._sums[0])
            overshoots = method != "Backtracking" and slope > -_CURVATURE * first_slope
            if not has_fallen or overshoots:
                long = step, slope
            elif slope < _CURVATURE * first_slope:
                short = step, slope
            else:
                return loss, step, trial
            share = 0.5
            if method == "MoreThuente" and long[1] > 0:  # where the slope would be 0 on a parabola
                share = min(max(short[1] / (short[1] - long[1]), 0.1), 0.9)
            step = 4 * step if long[0] == math.inf else short[0] + share * (long[0] - short[0])
        return None

    def _find_direction(self) -> None:
        """Set the search direction, by the two-loop recursion on its coefficients."""
        memories, products, factors = self._memories, self._products, self._factors
        factors.fill(0)
        steps, rest, shares = factors[:memories], factors[memories:], {}
        rest[-1] = -1
        for slot in reversed(self._slots):
            shares[slot] = products[slot] @ rest / products[slot, slot]
            rest[slot] -= shares[slot]
        if self._slots:
            last = self._slots[-1]
            rest *= products[last, last] / products[memories + last, last]
        for slot in self._slots:
            along = products[memories + slot] @ rest + products[:memories, slot] @ steps
            steps[slot] += shares[slot] - along / products[slot, slot]
        checked(self._run.search_direction(self._search, self._factors_address))
