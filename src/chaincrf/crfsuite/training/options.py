"""The training options of each algorithm, under CRFsuite's names and with its defaults."""

import math
from typing import Any, NamedTuple

_UNLIMITED = 2**31 - 1
LINE_SEARCHES = ("MoreThuente", "Backtracking", "StrongBacktracking")


class Option(NamedTuple):
    default: bool | int | float | str
    help: str
    least: float = 0
    is_exclusive: bool = False  # whether `least` itself is refused

    def parsed(self, name: str, given: Any) -> Any:
        """`given` in the type of the default. Raises ValueError if it is out of range."""
        if isinstance(self.default, str):
            if given not in LINE_SEARCHES:
                raise ValueError(f"{name} must be one of {', '.join(LINE_SEARCHES)}, got {given!r}")
            return given
        try:
            number = float(given)
        except (TypeError, ValueError):
            number = math.nan
        if not self.least <= number < math.inf or (self.is_exclusive and number == self.least):
            bound = f"{'above' if self.is_exclusive else 'at least'} {self.least:g}"
            bound = f"a number that is {bound}" if self.least > -math.inf else "a finite number"
            raise ValueError(f"{name} must be {bound}, got {given!r}")
        return number if isinstance(self.default, float) else type(self.default)(int(number))


def _iterations(default: int) -> dict[str, Option]:
    return {"max_iterations": Option(default, "The most passes over the data.")}


def _progress(delta: float) -> dict[str, Option]:
    return {
        "period": Option(10, "Over how many iterations the progress is measured; 0 for never."),
        "delta": Option(delta, "Stop when the loss falls by less than this share in a period."),
    }


_FEATURES = {
    "feature.minfreq": Option(0.0, "Leave out a feature whose values sum to less.", -math.inf),
    "feature.possible_states": Option(False, "Pair each attribute with every label."),
    "feature.possible_transitions": Option(False, "Pair each label with every label."),
}
_C2 = {"c2": Option(1.0, "The factor of the sum of the squared weights in the loss.")}
_MISTAKES = _iterations(100) | {"epsilon": Option(0.0, "Stop when the mean loss is below this.")}

ALGORITHMS = {
    "lbfgs": {
        **_FEATURES,
        "c1": Option(0.0, "The factor of the sum of the absolute weights in the loss."),
        **_C2,
        **_iterations(_UNLIMITED),
        "num_memories": Option(6, "How many earlier steps shape the next.", 1),
        "epsilon": Option(1e-5, "Stop when the gradient's norm is this share of the weights'."),
        **_progress(1e-5),
        "linesearch": Option(LINE_SEARCHES[0], "How a step's length is found when c1 is 0."),
        "max_linesearch": Option(20, "The most lengths that are tried for one step.", 1),
    },
    "l2sgd": {
        **_FEATURES,
        **_C2,
        **_iterations(1000),
        **_progress(1e-6),
        "calibration.eta": Option(0.1, "The first learning rate that is tried.", 0, True),
        "calibration.rate": Option(2.0, "The factor between the rates that are tried.", 1, True),
        "calibration.samples": Option(1000.0, "On how many sequences a rate is tried.", 1),
        "calibration.candidates": Option(10, "How many good rates to find each way.", 1),
        "calibration.max_trials": Option(20, "The most rates that are tried.", 1),
    },
    "ap": _FEATURES | _MISTAKES,
    "pa": {
        **_FEATURES,
        "type": Option(1, "1 for PA-I, 2 for PA-II, and any other for no slack.", -math.inf),
        "c": Option(1.0, "How large a step may be, under PA-I and PA-II.", 0, True),
        "error_sensitive": Option(True, "Ask for a margin of the root of the count of errors."),
        "averaging": Option(True, "Keep the mean of the weights over all steps."),
        **_MISTAKES,
    },
    "arow": {
        **_FEATURES,
        "variance": Option(1.0, "Each weight's variance at the start.", 0, True),
        "gamma": Option(1.0, "The higher, the less one mistake moves the weights.", 0, True),
        **_MISTAKES,
    },
}
LONG_NAMES = {"averaged-perceptron": "ap", "passive-aggressive": "pa"}
