"""Install the committed project in each way, in a new environment, and run `chaincrf demo` or tag.

    python scripts/check_install.py [wheel] [sdist] [git] [no-compiler] [light] [serve]

All of it happens in a temporary folder, on a clone of HEAD. It needs git, a C++ compiler and a
package index.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WAYS = ("wheel", "sdist", "git", "no-compiler", "light", "serve")
MOST_MEGABYTES = 100  # of a plain install, with its dependencies
# With these set, the environment would not be a new user's.
UNSET = re.compile(r"CHAINCRF_.*|PYTHONPATH|VIRTUAL_ENV")


def run(*command: str | Path, cwd: Path, without_compiler: bool = False) -> str:
    """What the command printed. A failure ends the check."""
    variables = {name: value for name, value in os.environ.items() if not UNSET.fullmatch(name)}
    if without_compiler:
        variables = {name: value for name, value in variables.items() if name not in ("CC", "CXX")}
        variables["PATH"] = str(Path(command[0]).parent)
    result = subprocess.run(
        command,
        cwd=cwd,
        env=variables | {"PYTHONUTF8": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        check=False,
    )
    expect(result.returncode == 0, f"{' '.join(map(str, command))} failed", result.stdout)
    return result.stdout


def expect(holds: object, fault: str, evidence: object = "") -> None:
    if not holds:
        sys.exit(f"{evidence}\nFAILED: {fault}")


def new_environment(folder: Path) -> Path:
    """Its folder of programs."""
    venv.create(folder, with_pip=True)
    return folder / ("Scripts" if os.name == "nt" else "bin")


def build(kind: str, clone: Path, work: Path) -> Path:
    programs = new_environment(work / "builder")
    run(programs / "pip", "install", "build", cwd=work)
    run(programs / "python", "-m", "build", f"--{kind}", "--outdir", work / "dist", clone, cwd=work)
    [built] = (work / "dist").iterdir()
    return built


def check_contents(wheel: Path, clone: Path) -> None:
    """The wheel holds every committed file of the package, data too, and the kernels."""
    committed = set(run("git", "ls-files", cwd=clone / "src").splitlines())
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if not re.search(r"\.dist-info/|/$", name)}
    expect(committed <= held, "the wheel lacks files", sorted(committed - held))
    kernels = {name for name in held if name.startswith("chaincrf/engine/chaincrf_")}
    expect(kernels, "the wheel has no kernels")
    expect(held == committed | kernels, "the wheel has stray files", held - committed - kernels)
    expect("-py3-none-" in wheel.name, f"{wheel.name} is tied to one Python")


def megabytes(folder: Path) -> float:
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return sum(path.stat().st_size for path in files) / 1e6


def check_tags(programs: Path, model: Path, results: Path, work: Path) -> None:
    expected = list(map(json.loads, results.read_bytes().splitlines()))
    (work / "raw").write_text("".join(f"{x['text']}\n" for x in expected), "utf-8")
    lines = run(programs / "chaincrf", "tag", model, "raw", cwd=work).splitlines()
    same = [json.loads(line)["tokens"] for line in lines] == [x["tokens"] for x in expected]
    expect(same, f"{model.name} tags otherwise", lines)


def check_serve(clone: Path, work: Path) -> str:
    programs, constraints = new_environment(work / "environment"), clone / "constraints.txt"
    empty = megabytes(programs.parent)
    run(programs / "pip", "install", "--constraint", constraints, f"{clone}[serve]", cwd=work)
    size, installed = megabytes(programs.parent) - empty, run(programs / "pip", "list", cwd=work)
    expect(not re.search("torch|transformers", installed), "torch or transformers came", installed)
    saved = clone / "tests" / "tagger" / "saved"
    shutil.unpack_archive(saved / "v3-exported.zip", work)
    for precision in ("float32", "int8"):
        check_tags(programs, work / precision, saved / "v1-bert-char" / "expected.jsonl", work)
    return f"serve: {size:.0f} MB. With neither torch nor transformers, exported models tag"


def check_light(clone: Path, work: Path) -> str:
    programs = new_environment(work / "environment")
    empty, started = megabytes(programs.parent), time.monotonic()
    run(programs / "pip", "install", "--constraint", clone / "constraints.txt", clone, cwd=work)
    size, seconds = megabytes(programs.parent) - empty, time.monotonic() - started
    expect(size < MOST_MEGABYTES, f"a plain install takes {size:.0f} MB")
    run(programs / "pip", "check", cwd=work)
    expect("torch" not in run(programs / "pip", "list", cwd=work), "torch was installed")
    for name in ("v1-bilstm-char", "v1-cnn-word"):
        model = clone / "tests" / "tagger" / "saved" / name
        check_tags(programs, model, model / "expected.jsonl", work)
    gold = clone / "src" / "chaincrf" / "tagger" / "demo" / "en-test.conll"
    scores = run(programs / "chaincrf", "evaluate", model, gold, cwd=work)
    expect("PER" in scores, "it did not score", scores)
    return (
        f"light: {size:.0f} MB in {seconds:.0f} s. With no torch, saved models tag and are scored"
    )


def check(way: str, clone: Path, work: Path) -> str:
    if way == "light":
        return check_light(clone, work)
    if way == "serve":
        return check_serve(clone, work)
    bare = way == "no-compiler"
    source: str | Path = f"git+{clone.as_uri()}" if way == "git" else clone
    if way in ("wheel", "sdist"):
        source = build(way, clone, work)
        if way == "wheel":
            check_contents(source, clone)

    programs = new_environment(work / "environment")
    constraints = clone / "constraints.txt"
    install = (programs / "pip", "install", "--no-compile", "--constraint", constraints)
    run(*install, "torch==2.13.0", cwd=work)
    run(*install, source, cwd=work, without_compiler=bare)

    info = run(programs / "chaincrf", "info", cwd=work, without_compiler=bare)
    backend = "portable" if bare else "native"
    expect(re.search(rf"on the CPU: +{backend}$", info, re.M), f"it is not {backend}", info)
    demo = run(programs / "chaincrf", "demo", cwd=work, without_compiler=bare)
    scores = [float(f1) for f1 in re.findall(r"(?:entities|segmentation) ([\d.]+)", demo)]
    expect(len(scores) == 3 and min(scores) > 50, "the demo did not learn", demo)
    notices = demo.count("native kernels were not built")
    expect(notices == int(bare), f"the demo said {notices} times that it has no kernels", demo)
    name = Path(source).name if way in ("wheel", "sdist") else "the clone"
    return f"{way}: {name} runs the demo on the {backend} back end, with F1 {scores}"


def main() -> None:
    ways = sys.argv[1:] or WAYS
    if not {*ways} <= {*WAYS}:
        sys.exit(__doc__)
    for way in ways:
        with tempfile.TemporaryDirectory(prefix="chaincrf-install-") as folder:
            work = Path(folder)
            run("git", "clone", "--quiet", ROOT, "clone", cwd=work)
            print(check(way, work / "clone", work), flush=True)


if __name__ == "__main__":
    main()
