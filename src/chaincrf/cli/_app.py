"""Gathers the sub-commands into one program."""

import pkgutil
from importlib import import_module
from pathlib import Path

import click

from chaincrf import __version__


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules([str(Path(__file__).parent)])
        return [module.name for module in modules if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{__package__}.{cmd_name}").command
        return command


@click.group(
    cls=_Commands, invoke_without_command=True, context_settings={"max_content_width": 100}
)
@click.version_option(__version__, message="chaincrf %(version)s")
@click.pass_context
def app(context: click.Context) -> None:
    """Train, score and run CRF taggers for NER, word segmentation and POS."""
    if context.invoked_subcommand is None:
        print(context.get_help())
