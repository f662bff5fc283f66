"""The `chaincrf` command.

Each module here whose name has no leading underscore is one sub-command: it defines `command`,
and imports its work inside that function, so that `--help` stays quick.
"""

import atexit
import gc
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from chaincrf import __version__
from chaincrf.errors import BackendError, InputError, MissingExtraError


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


def _build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Rich's help takes twice as long to appear
        context_settings={"max_content_width": 100},
    )
    app.callback()(_overview)
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            app.command(module.name)(import_module(f"{__name__}.{module.name}").command)
    return app


def _set_up_process() -> None:
    # Output is data, so it is UTF-8 with bare line feeds whatever the locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    # torch and a corpus are a great many objects that last. At its usual pace the collector would
    # walk them again and again, and several times more at exit.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collections)


def _skip_last_collections() -> None:
    # A Hugging Face encoder brings in libraries, such as Triton, that would report leaks.
    if not sys.modules.keys() & {"transformers", "triton"}:
        gc.freeze()


def _fail(message: object) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: status 0 on success, 2 on bad input."""
    _set_up_process()
    try:
        _build_app()(arguments, prog_name="chaincrf")
    except BrokenPipeError:
        # The reader has gone (`| head`); keep the flush at exit from failing again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (BackendError, InputError, MissingExtraError) as error:
        _fail(error)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
