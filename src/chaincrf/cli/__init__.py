"""The `chaincrf` command.

Each module here whose name has no leading underscore is one sub-command: it defines `command`,
and imports its work inside that function, so that `--help` stays quick.
"""

import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from chaincrf.errors import BackendError, InputError, MissingExtraError


def _build_app() -> typer.Typer:
    app = typer.Typer(
        help="Train, score and run CRF taggers for NER, word segmentation and POS.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            app.command(module.name)(import_module(f"{__name__}.{module.name}").command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: status 0 on success, 2 on bad input."""
    try:
        _build_app()(arguments, prog_name="chaincrf")
    except BrokenPipeError:
        # The reader has gone (`| head`); keep the flush at exit from failing again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (BackendError, InputError, MissingExtraError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
