"""`chaincrf demo`"""

import io
import sys


def command() -> None:
    """Train, score and run small Chinese and English taggers on a built-in sample, offline."""
    from chaincrf.tagger.demo import run_demo

    # An output that cannot show Chinese should not end the demo.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    run_demo()
