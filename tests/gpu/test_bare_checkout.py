"""benchmarks/gpu.py is for a machine that has only torch, Triton, pytest and pytorch-crf."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu.running import ON_GPU

ABSENT = [
    *("numpy", "click", "safetensors", "chardet", "regex"),
    *("hypothesis", "transformers", "keras", "onnx", "onnxruntime", "torch_struct"),
]


@pytest.mark.skipif(ON_GPU, reason="the script itself shows it there")
def test_the_script_finds_its_tests_with_no_other_package(monkeypatch, tmp_path):
    hide = f"import sys; sys.modules.update(dict.fromkeys({ABSENT}))"
    (tmp_path / "sitecustomize.py").write_text(hide)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "--collect-only")
    script = Path(__file__).parents[2] / "benchmarks/gpu.py"
    command = [sys.executable, script, "tests", "--dry-run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "[triton" in done.stdout
