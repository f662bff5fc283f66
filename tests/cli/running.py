import io
import logging
from unittest.mock import patch

import pytest

from chaincrf.cli import main


def run(capsys, *arguments, stdin=b"", status=0):
    """Run one command in this process, check its exit status, and give what it printed."""
    with (
        patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
        # Out of reach of pytest's handlers, notes go to standard error as they do for a user.
        patch.object(logging.getLogger("chaincrf"), "propagate", False),
        patch.object(logging.getLogger("chaincrf"), "handlers", []),
        pytest.raises(SystemExit) as stop,
    ):
        main([str(argument) for argument in arguments])
    captured = capsys.readouterr()
    assert (stop.value.code or 0) == status, captured.err
    return captured
