"""A library that was built from other sources is refused."""

import pytest

from chaincrf.engine import library, structs
from chaincrf.errors import BackendError


def test_fields_in_another_order(monkeypatch):
    monkeypatch.setattr(structs.Threads, "offsets", {"count": 0, "parallel_for": 8})
    with pytest.raises(BackendError, match=r"differ on Threads\.count.*Install chaincrf again"):
        library._open.__wrapped__("baseline")


def test_a_kernel_that_is_missing(monkeypatch):
    monkeypatch.setattr(library, "KERNELS", ["newer"])
    with pytest.raises(BackendError, match=r"another version.*chaincrf_newer"):
        library._open.__wrapped__("baseline")
