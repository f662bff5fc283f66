"""Turning the declarations in `chaincrf.options` into a function's keyword arguments."""

import inspect
import math
import operator
import os
from collections.abc import Callable, Mapping
from functools import cache, wraps
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar, cast, get_args

from chaincrf.errors import InputError, argument

Function = TypeVar("Function", bound=Callable[..., Any])
PathName = str | os.PathLike[str]

_BOUNDS = {
    "at least": operator.ge,
    "above": operator.gt,
    "at most": operator.le,
    "below": operator.lt,
}


class Option(NamedTuple):
    """All that is declared of an option beside its name and its type."""

    help: str
    default: Any = None
    bounds: Mapping[str, float] = {}
    """Such as {"at least": 0, "below": 1}."""
    choices: tuple[str, ...] = ()
    metavar: str | None = None
    repeats: bool = False
    """Whether its flag may be given several times."""
    kind: Any = str
    """bool, int, float, PathName or str. `declared` fills it in from the type."""

    @property
    def allowed(self) -> str:
        """The values that it takes, in words. Empty if there is no limit."""
        bounds = (f"{word} {limit}" for word, limit in self.bounds.items())
        return " or ".join(self.choices) or " and ".join(bounds)


@cache
def declared(options: type) -> dict[str, Option]:
    """The options of a `TypedDict`, by name."""
    found = {}
    for name, annotation in options.__annotations__.items():
        type_, option = get_args(annotation)
        kinds = (x for x in (bool, int, float, PathName) if type_ in (x, x | None))
        found[name] = option._replace(kind=next(kinds, str))
    return found


def checked(options: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """A value for every option: the given one, once it is checked, or else the default."""
    known = declared(options)
    values = {name: option.default for name, option in known.items()}
    for name, value in given.items():
        if name not in known:
            raise TypeError(f"There is no option {name!r}. The options: {', '.join(known)}")
        if value is not None:
            values[name] = _plain_value(name, known[name], value)
    return values


def with_keywords(options: type) -> Callable[[Function], Function]:
    """A decorator that checks `**options`, fills in the defaults, and lists them in `help()`."""

    def decorate(function: Function) -> Function:
        own = inspect.signature(function).parameters.keys() - {"options"}
        defaults = checked(options, {})

        @wraps(function)
        def call(*arguments: Any, **given: Any) -> Any:
            if not given:  # a shortcut, since tagging one short text takes only microseconds
                return function(*arguments, **defaults)
            others = {name: given.pop(name) for name in own.intersection(given)}
            return function(*arguments, **others, **checked(options, given))

        lines = (f"    {name}: {option.help}" for name, option in declared(options).items())
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *lines])
        call.__signature__ = _spelt_out(function, options)  # type: ignore[attr-defined]
        return cast(Function, call)

    return decorate


def _spelt_out(function: Callable[..., Any], options: type) -> inspect.Signature:
    """The function's signature, with a keyword for each option in place of `**options`."""
    signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
    parameters = [x for x in signature.parameters.values() if x.kind != x.VAR_KEYWORD]
    for name, option in declared(options).items():
        parameters.append(inspect.Parameter(name, keyword, default=option.default))
    return signature.replace(parameters=parameters)


def _plain_value(name: str, option: Option, value: Any) -> Any:
    """Check a value, and convert a path or a NumPy number to a type that JSON can hold."""
    if option.kind is PathName:
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"{argument(name)} takes a path or a name, not {value!r:.80}.")
        return os.fspath(value)
    if option.kind is bool and value not in (True, False):  # "false" would count as true
        raise InputError(f"{argument(name)} must be True or False, not {value!r:.80}.")
    if option.kind is int or option.kind is float:
        if not isinstance(value, Integral if option.kind is int else Real):
            wanted = "a whole number" if option.kind is int else "a number"
            raise InputError(f"{argument(name)} must be {wanted}, not {value!r}.")
        number = option.kind(cast(float, value))
        is_within = all(_BOUNDS[word](number, limit) for word, limit in option.bounds.items())
        if is_within and number != math.inf:
            return number
    elif not option.choices or value in option.choices:
        return value
    raise InputError(f"{argument(name)} must be {option.allowed}, not {value!r}.")
