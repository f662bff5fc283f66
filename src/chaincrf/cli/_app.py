"""Gathers the sub-commands into one Typer app."""

import pkgutil
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from chaincrf import __version__
from chaincrf.cli._options import with_flags


def _show_version(asked: bool) -> None:
    if asked:
        print(f"chaincrf {__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Train, score and run CRF taggers for NER, word segmentation and POS."""


def build_app(arguments: Sequence[str] | None = None) -> typer.Typer:
    """The whole app or, to start faster, only as much of it as these `arguments` need."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Rich's help takes twice as long to appear
        context_settings={"max_content_width": 100},
    )
    app.callback()(_overview)
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    names = [module.name for module in modules if not module.name.startswith("_")]
    chosen = names if arguments is None else [name for name in names if name in arguments]
    for name in chosen or names:
        module = import_module(f"{__package__}.{name}")
        if chosen:
            app.command(name)(with_flags(module.command, getattr(module, "OPTIONS", ())))
        else:  # the overview shows only each command's summary
            app.command(name, help=module.command.__doc__)(lambda: None)
    return app
