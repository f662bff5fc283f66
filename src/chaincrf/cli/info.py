"""`chaincrf info`"""

import platform
from importlib.util import find_spec

import click

from chaincrf import __version__


@click.command()
def command() -> None:
    """Print versions, back ends, instruction set and threads."""
    facts = {
        "chaincrf": __version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
    }
    if find_spec("torch") is None:
        from chaincrf.engine import library

        facts["torch"] = "not installed"
        facts["instruction set"] = library.load()[0]
        facts["threads"] = str(library.own_threads())
        facts["on the CPU"] = "native"
    else:
        from chaincrf.torch.report import describe

        facts |= describe()
    for name, value in facts.items():
        print(f"{name + ':':17}{value}")
