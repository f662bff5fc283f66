"""The `chaincrf` command.

Each module here whose name has no leading underscore is one sub-command: it defines `command`,
and imports its work inside that function, so that `--help` stays quick.
"""

import atexit
import errno
import gc
import io
import os
import shlex
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from chaincrf.cli._app import app
from chaincrf.cli._options import flag_of
from chaincrf.errors import BackendError, InputError, MissingExtraError, arguments_spelled
from chaincrf.terminal import printable


def _set_up_process() -> None:
    # Output is data, so it is UTF-8 with bare line feeds whatever the locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    # A redirected log is UTF-8 too: Windows would use a code page that may have no Chinese.
    if isinstance(sys.stderr, io.TextIOWrapper) and not sys.stderr.isatty():
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
    # torch and a corpus make many long-lived objects. With its default threshold, the garbage
    # collector would scan them again and again, and several times more at exit.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collections)


def _skip_last_collections() -> None:
    # A Hugging Face encoder brings in libraries, such as Triton, that would report leaks.
    if not sys.modules.keys() & {"transformers", "triton"}:
        gc.freeze()


def _as_flag(name: str, value: object) -> str:
    flag = flag_of(name)
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


def _fail(message: object) -> NoReturn:
    print(printable(f"error: {message}", keep="\n"), file=sys.stderr)
    sys.exit(2)


def _is_closed_pipe(error: OSError) -> bool:
    as_on_windows = error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and as_on_windows)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: status 0 on success, 2 on bad input."""
    _set_up_process()
    try:
        with arguments_spelled(_as_flag):
            sys.exit(app(arguments, prog_name="chaincrf", standalone_mode=False) or 0)
    except click.UsageError as error:
        # It may quote a file's name, so it must pass through `printable` too.
        command = error.ctx.command_path if error.ctx else "chaincrf"
        _fail(f"{error.format_message()}\nTry '{command} --help'.")
    except click.Abort:
        sys.exit(130)
    except (BackendError, InputError, MissingExtraError) as error:
        _fail(error)
    except OSError as error:
        if _is_closed_pipe(error):
            # The reader has gone (`| head`); keep the flush at exit from failing again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
