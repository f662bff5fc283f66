"""Flags: those made from `chaincrf.options`, and the others that several commands share."""

import re
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from chaincrf.keywords import Option, PathName, spell_out

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Model = Annotated[Path, typer.Argument(help="The model's folder.", metavar="DIR")]


def flag_of(name: str) -> str:
    singular = {"tasks": "task", "loss_weights": "loss_weight"}.get(name, name)
    return "--" + singular.replace("_", "-")


def with_flags(command: Callable[..., None], groups: Iterable[type]) -> Callable[..., None]:
    """The command with a flag for each option of these groups. It gets them as `**options`."""
    flagged: Callable[..., None] = wraps(command)(lambda **given: command(**given))
    for options in groups:
        spell_out(flagged, options, _typer_annotation)
    return flagged


def _typer_annotation(name: str, option: Option) -> Any:
    kind: Any = str if option.kind is PathName else option.kind
    if option.metavar in ("FILE", "DIR"):
        kind = Path
    help = re.sub(r"`(\w+)`", lambda match: flag_of(match[1]), option.help)
    if option.repeats:
        kind, help = list[kind], f"{help} May be repeated."
    if option.allowed:
        help += f"  [{option.allowed}]"
    flag = typer.Option(
        flag_of(name), help=help, metavar=option.metavar, show_default=kind in (int, float)
    )
    return Annotated[kind, flag]
