"""Run the core tests on the oldest and on the newest versions that pyproject.toml allows.

The oldest are its floors. The newest are conda-forge's newest CPU build of torch, its build for the
newest Python, and the rest as pip finds it. All test one wheel of the working tree, built with the
oldest scikit-build-core. It needs Python 3.11, micromamba, a C++ compiler and a package index.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import tomllib
from check_install import ROOT, UNSET, expect, new_environment, run

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PROJECT = PYPROJECT["project"]
EXTRAS = PROJECT["optional-dependencies"]
TEST_TOOLS = ("pytest", "hypothesis", "optuna", "pytorch-crf", "python-crfsuite")
CONDA_FORGE = ("--override-channels", "--channel", "conda-forge")


class Part(NamedTuple):
    files: str  # patterns under tests/
    keywords: str = ""  # pytest's -k
    tools: tuple[str, ...] = ()
    keras_backend: str = ""
    oldest_keywords: str = ""  # in place of `keywords`


ONE_BACKEND = "not (baseline or avx512 or triton or jax)"
# In this order: an extra may lift the other packages off their floors.
PARTS = {
    "layer": Part(
        "torch/test_co* torch/test_d[er]* torch/test_misuse* numpy/test_* engine/test_varying*",
        ONE_BACKEND,
    ),
    "compile": Part(
        "torch/export/test_compile* torch/export/test_script* torch/export/test_transforms*",
        "not default_compiler",
    ),
    "tagger": Part(
        "tagger/train/test_training* tagger/features/test_templates* tagger/test_saved* "
        "tagger/test_model_folder* tagger/test_api* cli/test_*_commands* cli/test_fetch* "
        "corpus/test_spec* text/test_tokens*",
        f"{ONE_BACKEND} and not hugging_face",
        # NumPy 1.24 cannot open the arrays that NumPy 2 pickled.
        oldest_keywords=f"{ONE_BACKEND} and not hugging_face and not pickled_tagger_tags_as",
    ),
    "tables": Part("corpus/test_text_files* corpus/test_containers* corpus/test_inputs*"),
    "hub": Part("tagger/test_model_names*"),
    "crfsuite": Part("crfsuite/test_estimator*", tools=("sklearn-crfsuite",)),
    "hf": Part(
        "hf/test_model* hf/test_trainer* tagger/network/test_pretrained_tagger*",
        # These rest on transformers 5, or on a torch whose pickles it trusts.
        oldest_keywords="not (bfloat16_comes_back or 2-2 or resumed or cannot_be_loaded)",
    ),
    "jax": Part(
        "jax/test_*",
        "eager_calls or each_example or engine or bad_values",
        tools=("absl-py", "flatbuffers"),  # for jax.export
    ),
    "keras": Part(
        "keras/test_compat* keras/test_distribution* keras/test_layer* keras/test_model*",
        "not different_lengths",  # it needs tf.data
        keras_backend="torch",
    ),
    "onnx": Part("torch/export/test_onnx*", "holes or broken"),
    "serve": Part("tagger/test_saved*", "exported"),
}


class Environment(NamedTuple):
    python: str
    torch: str
    is_oldest: bool


def at_floors(requirements: list[str]) -> list[str]:
    return [re.sub(r">=([\d.]+)", r"==\1", requirement) for requirement in requirements]


def numbers(version: str) -> tuple[int, ...]:
    return (*map(int, version.split(".")), 0, 0)[:3]


def oldest_for(part: str) -> Environment:
    requirements = [*EXTRAS["torch"], *EXTRAS.get(part, [])]
    floors = [numbers(x.removeprefix("torch>=")) for x in requirements if x.startswith("torch>=")]
    python = PROJECT["requires-python"].removeprefix(">=")
    return Environment(python, ".".join(map(str, max(floors))), True)


def cpu_builds(torch: str) -> list[Environment]:
    found = run("micromamba", "search", *CONDA_FORGE, "--json", f"pytorch={torch}=cpu*", cwd=ROOT)
    builds = [
        Environment(".".join(python.groups()), package["version"], False)
        for package in json.loads(found)["result"]["pkgs"]
        if (python := re.search(r"_py(3)(\d+)", package["build"]))
    ]
    expect(builds, f"conda-forge has no CPU build of torch {torch}")
    return builds


def environments_for(torch: str | None) -> list[Environment]:
    if torch not in (None, "newest"):
        # torch 2.5 is also built for a Python that its compiler refuses.
        floor = numbers(oldest_for("layer").python)
        allowed = [build for build in cpu_builds(torch) if numbers(build.python) >= floor]
        return [min(allowed, key=lambda build: numbers(build.python))]
    # The newest torch and the newest Python are one environment if the builds keep up.
    builds = cpu_builds("*")
    return [
        max(builds, key=lambda build: (numbers(build.torch), numbers(build.python))),
        max(builds, key=lambda build: (numbers(build.python), numbers(build.torch))),
    ]


def build_wheel(work: Path) -> Path:
    programs = new_environment(work / "builder")
    tools = at_floors(PYPROJECT["build-system"]["requires"])
    run(programs / "pip", "install", *tools, "cmake", "ninja", cwd=work)
    run(programs / "pip", "wheel", "--no-deps", "--no-build-isolation", ROOT, cwd=work)
    [wheel] = work.glob("*.whl")
    (ROOT / "build").mkdir(exist_ok=True)
    return Path(shutil.move(wheel, ROOT / "build" / wheel.name))


def passes(part: Part, python: Path, is_oldest: bool) -> bool:
    matches = [sorted((ROOT / "tests").glob(f"{pattern}.py")) for pattern in part.files.split()]
    expect(all(matches), f"one of these matches no file: {part.files}")
    variables = {name: value for name, value in os.environ.items() if not UNSET.fullmatch(name)}
    variables |= {"OMP_NUM_THREADS": "1", "KERAS_BACKEND": part.keras_backend}
    keywords = (is_oldest and part.oldest_keywords) or part.keywords
    options = ["--quiet", "--tb=short", "--disable-warnings", "-k", keywords]
    if part.keras_backend:
        options += ["--confcutdir", "tests/keras"]
    command = [python, "-m", "pytest", *options, *chain(*matches)]
    return subprocess.run(command, cwd=ROOT, env=variables, check=False).returncode == 0


def failures(environment: Environment, parts: list[str], wheel: Path, work: Path) -> list[str]:
    folder, python = work / "environment", work / "environment" / "bin" / "python"
    packages = f"python={environment.python}", f"pytorch={environment.torch}=cpu*", "pip"
    run("micromamba", "create", "--yes", *CONDA_FORGE, "--prefix", folder, *packages, cwd=work)
    # With torch pinned, pip cannot swap it for a CUDA build.
    install = python, "-m", "pip", "install", "--no-compile", f"torch=={environment.torch}.*"

    def add(requirements: list[str], *others: str | Path) -> str:
        """Install them, and give the versions that came."""
        chosen = at_floors(requirements) if environment.is_oldest else ["--upgrade", *requirements]
        run(*install, *others, *chosen, cwd=work)
        names = {re.split(r"[^\w-]", requirement)[0] for requirement in requirements}
        frozen = run(python, "-m", "pip", "list", "--format", "freeze", cwd=work).split()
        return " ".join(line for line in frozen if line.partition("==")[0] in names)

    title = f"Python {environment.python}, torch {environment.torch}"
    print(f"\n{title}: {add(PROJECT['dependencies'], wheel, *TEST_TOOLS)}", flush=True)
    failed, extras = [], []
    for name in parts:
        # The earlier extras are named again, or pip might install a NumPy that they cannot use.
        extras += [x for x in EXTRAS.get(name, []) if not x.startswith("torch>=")]
        print(name, add(extras, *PARTS[name].tools) if name in EXTRAS else "", flush=True)
        if not passes(PARTS[name], python, environment.is_oldest):
            failed.append(f"{name} on {title}")
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--torch", help="only this: oldest, newest, or a version such as 2.7.1")
    parser.add_argument("--wheel", type=Path, help="one to test; an earlier run's is in build/")
    given = parser.parse_args()

    parts = [name for name in PARTS if name in given.parts]
    plan: dict[Environment, list[str]] = {}
    if given.torch in (None, "oldest"):
        for name in parts:
            plan.setdefault(oldest_for(name), []).append(name)
    if given.torch != "oldest":
        for environment in environments_for(given.torch):
            torch = numbers(environment.torch)
            plan[environment] = [x for x in parts if numbers(oldest_for(x).torch) <= torch]

    failed, wheel = [], given.wheel
    for environment, names in plan.items():
        with tempfile.TemporaryDirectory(prefix="chaincrf-versions-") as folder:
            wheel = wheel or build_wheel(Path(folder))
            failed += failures(environment, names, wheel.resolve(), Path(folder))
    sys.exit("\n".join(f"FAILED: {failure}" for failure in failed) or None)


if __name__ == "__main__":
    main()
