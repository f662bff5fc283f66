"""Flags: those made from `chaincrf.options`, and the others that several commands share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from chaincrf.keywords import Function, Option, PathName, declared

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def flag_of(name: str) -> str:
    singular = {"tasks": "task", "loss_weights": "loss_weight"}.get(name, name)
    return "--" + singular.replace("_", "-")


def with_flags(*groups: type) -> Callable[[Function], Function]:
    """Give a command a flag for each option of these groups. It gets them as `**options`."""

    def decorate(command: Function) -> Function:
        options = {name: x for group in groups for name, x in declared(group).items()}
        for name in reversed(options):  # decorators apply from the last to the first
            command = click.option(flag_of(name), name, **_settings(options[name]))(command)
        return command

    return decorate


def _settings(option: Option) -> dict[str, Any]:
    help = re.sub(r"`(\w+)`", lambda match: flag_of(match[1]), option.help)
    if option.kind is bool:
        return {"is_flag": True, "help": help}
    kind = str if option.kind is PathName else option.kind
    settings = {"type": Path if option.metavar in ("FILE", "DIR") else kind}
    if option.repeats:
        help += " May be repeated."
        settings |= {"multiple": True, "callback": lambda _, __, values: list(values) or None}
    elif option.default is not None:
        settings |= {"default": option.default, "show_default": True}
    if option.allowed:
        help += f"  [{option.allowed}]"
    return settings | {"help": help, "metavar": option.metavar}
