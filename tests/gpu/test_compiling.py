"""The kernels compile for a T4 and an H100, with no GPU present."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu.running import ON_GPU


@pytest.mark.skipif(ON_GPU, reason="the other tests compile them for this GPU")
@pytest.mark.parametrize(("arch", "tags"), [("75", "17"), ("90", "73")])
def test_each_kernel_is_compiled_once_and_steps_in_float32_registers(monkeypatch, arch, tags):
    # In a process of its own: one that has imported Triton to interpret cannot compile.
    monkeypatch.delenv("TRITON_INTERPRET")
    command = [sys.executable, "-m", "tests.gpu.ahead_of_time", "--json", "--arch", arch]
    command += ["--tags", tags]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    reports = json.loads(done.stdout)
    kernels = ["likelihood_rows", "likelihood_sums", "best_paths", "span_rows"]
    assert [report["kernel"] for report in reports] == kernels
    for report in reports:
        assert (report["instructions a step"] > 50) == (report["kernel"] != "likelihood_sums")
        assert report["in float64"] == report["lopsided sums"] == report["unfenced"] == 0, report
        assert report["spills"] == 0, report
        assert report["unwanted"] == [], report
        # What every GPU gives a block unasked.
        assert report["shared bytes"] <= 48 * 1024, report
