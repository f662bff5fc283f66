"""The kernels compile for an A100 and an H100, with no GPU present."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu.running import ON_GPU


@pytest.mark.skipif(ON_GPU, reason="the other tests compile them for this GPU")
@pytest.mark.parametrize("arch", ["80", "90"])
def test_each_kernel_is_compiled_once_a_tag_count_and_spills_nothing(monkeypatch, arch):
    # In a process of its own: one that has imported Triton to interpret cannot compile.
    monkeypatch.delenv("TRITON_INTERPRET")
    command = [sys.executable, "-m", "tests.gpu.ahead_of_time", "--json", "--arch", arch]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    reports = json.loads(done.stdout)
    kernels = ["likelihood_rows", "likelihood_sums", "best_paths"]
    expected = [(tags, kernel) for tags in (4, 17, 64, 256) for kernel in kernels]
    assert [(report["tags"], report["kernel"]) for report in reports] == expected
    for report in reports:
        assert (report["spilled bytes"], report["unwanted"]) == (0, []), report
        assert report["lopsided sums"] == 0, report
        # What every GPU gives a block unasked.
        assert report["shared bytes"] <= 48 * 1024, report
