"""`chaincrf demo`"""

import click


@click.command()
def command() -> None:
    """Train and run Chinese and English taggers on a small sample."""
    from chaincrf.tagger.demo import run_demo

    run_demo()
