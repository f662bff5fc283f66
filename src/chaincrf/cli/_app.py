"""Gathers the sub-commands into one Typer app."""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from chaincrf import __version__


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


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Rich's help takes twice as long to appear
        context_settings={"max_content_width": 100},
    )
    app.callback()(_overview)
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            app.command(module.name)(import_module(f"{__package__}.{module.name}").command)
    return app
