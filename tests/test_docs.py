"""The manual's examples run, its links lead somewhere, and its lists are complete."""

import gzip
import json
import re
import shlex
import shutil
from functools import cache
from itertools import dropwhile, takewhile
from pathlib import Path

import pytest
import torch

from chaincrf import Tagger
from chaincrf.cli._app import app
from chaincrf.corpus.fetching import catalogue
from scripts import api_reference
from tests import pages
from tests.cli.running import run
from tests.pages import FENCE, PAGES, ROOT, blocks, read
from tests.tagger import toy

# The Python on these pages needs fixtures or a process that another test has.
RUN_ELSEWHERE = {
    "docs/huggingface.md": "tests/hf/test_docs.py",
    "docs/keras.md": "tests/keras/test_documents.py",
    "docs/keras-from-addons.md": "tests/keras/test_documents.py",
    "docs/little-data.md": "tests/tagger/features/test_columns.py",
    "docs/tagger.md": "tests/tagger/train/test_training.py",
    "docs/spacy.md": "tests/spacy/test_component.py",
    "docs/spark.md": "tests/spark/test_recipe.py",
    "docs/corpora.md": "tests/cli/test_corpus_commands.py",
    "docs/switching.md": "tests/torch/test_switching.py",
}
COMMANDS = {name: app.get_command(None, name) for name in app.list_commands(None)}
SOURCES = sorted([*ROOT.glob("src/**/*.py"), *ROOT.glob("csrc/**/*.*")])


def prose(page):
    return FENCE.sub("", read(page))


def inline_code(page):
    return [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", prose(page))]


@pytest.mark.parametrize("page", PAGES)
def test_each_example_is_of_a_kind_that_is_tested(page):
    kinds = [kind for kind, _ in FENCE.findall(read(page))]
    assert set(kinds) <= {"python", "sh", "diff", "json"}
    assert read(page).count("```") == 2 * len(kinds)
    if page in RUN_ELSEWHERE:
        assert page in read(RUN_ELSEWHERE[page])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p not in RUN_ELSEWHERE]
)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(3 if page == "docs/guide.md" else 1):  # its branches depend on the draw
        torch.manual_seed(seed)
        pages.run(page)


@pytest.mark.parametrize("line", pages.added_lines(keras=False))
def test_the_switches_run(line):
    exec(line, {})


def test_the_json_examples_have_the_keys_of_a_result(tmp_path_factory):
    (real,) = Tagger.load(toy.model_folder(tmp_path_factory, "zh")).tag(["李华去上海"])
    (shown,) = (json.loads(block) for page in PAGES for block in blocks(page, "json"))
    assert shown.keys() == real.keys()
    for key in ("entities", "tokens"):
        assert shown[key][0].keys() == real[key][0].keys()


def pipelines(script):
    """Each line of a shell script as a list of commands, and each of those as a list of words."""
    for line in script.replace("\\\n", " ").splitlines():
        if shlex.split(line, comments=True):
            yield [shlex.split(part, comments=True) for part in line.split(" | ")]


def check_script(path, words):
    """Each flag or choice is a string in the script, or the name of one of its functions."""
    source = read(path)
    assert [x for x in words if f'"{x}"' not in source and f"def {x}(" not in source] == []


def check_install(words, flags):
    known = {"--no-deps", "--verbose", "--force-reinstall", "--no-cache-dir"}
    assert words[0] == "install" and set(flags) <= known
    project = read("pyproject.toml")
    for word in words[1:]:
        if word.startswith(".["):
            assert all(f"\n{extra} = [" in project for extra in word[2:-1].split(","))
        elif word.startswith("./"):
            assert (ROOT / word / "pyproject.toml").exists()
        elif not word.startswith((".", "-")):
            package = re.match(r"[\w-]+", word)[0]
            assert re.search(rf'"{package}["<>;]', project), word


def check(command):
    """For a command that is too slow or too far-reaching to run: it exists, and has its flags."""
    program, *words = dropwhile(lambda word: word == "export" or "=" in word, [*command, ""])
    words = words[:-1]
    flags = [word.partition("=")[0] for word in words if word.startswith("--")]
    match [Path(program).name, *words]:
        case ["chaincrf", name, *rest]:
            options = {flag for parameter in COMMANDS[name].params for flag in parameter.opts}
            assert set(flags) <= {*options, "--help"}
            assert name != "fetch" or not rest or rest[0] in [*catalogue(), "[NAME]"]
        case ["torchrun", "--nproc-per-node", _, "-m", *rest]:
            check(rest)
        case ["make", target]:
            assert re.search(rf"^{re.escape(target)}:", read("Makefile"), re.M)
        case ["pip", *rest]:
            check_install(rest, flags)
        case ["python", "-m", "build"] | [""]:
            pass
        case ["python", "-m", module, *_]:
            check_script(module.replace(".", "/") + ".py", flags)
        case ["python", script, *rest]:
            choices = takewhile(lambda word: word.isalpha() and word.islower(), rest)
            check_script(script, [*flags, *choices])
        case ["pytest", *rest]:
            assert all((ROOT / word).exists() for word in rest if word.startswith("tests/"))
        case _:
            pytest.fail(f"nothing runs or checks this command: {shlex.join(command)}")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder with a tiny version of each file that the shell examples name."""
    from tests.tagger.network.encoders.tiny import save_tiny

    folder = tmp_path_factory.mktemp("files")
    made = toy.sentences("zh", 12)
    for seed, name in enumerate(["train", "dev", "test", "people", "firms", "products"]):
        toy.write_entities(folder / f"{name}.conll", toy.sentences("zh", 12, seed))
    firms = folder / "firms.conll"
    firms.write_text(re.sub("PER|LOC", "ORG", firms.read_text("utf-8")), "utf-8")
    toy.write_pos(folder / "pos.conllu", made)
    gold = (folder / "test.conll").read_text("utf-8")
    featured = gold.replace("\t", "\tNN\t")
    for name, text in {
        "predicted.conll": gold,
        "both.conll": re.sub(r"(\t.+)", r"\1\1", gold),
        "train.txt": featured,
        "new.txt": re.sub(r"\tNN.+", "\tNN", featured),
        "raw.txt": "\n".join(sentence.text for sentence in toy.sentences("zh", 12, 9)),
        "export.jsonl": '{"text": "Ada left", "label": [[0, 3, "PER"]]}\n',
    }.items():
        (folder / name).write_text(text, "utf-8")
    (folder / "glove.6B.100d.txt.gz").write_bytes(
        gzip.compress("北 0.1 0.2\n京 0.3 0.4\n".encode())
    )
    (bert := folder / "google-bert/bert-base-chinese").mkdir(parents=True)
    save_tiny("bert", bert)
    return folder


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(script, id=f"{page}-{number}")
        for page in PAGES
        for number, script in enumerate(blocks(page, "sh"), 1)
    ],
)
def test_the_shell_examples_run_or_are_checked(
    script, files, tmp_path, tmp_path_factory, monkeypatch, capsys
):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    if not re.search(r"--out model\s", script):
        shutil.copytree(toy.model_folder(tmp_path_factory, "zh"), tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    for pipeline in pipelines(script):
        piped = ""
        for command in pipeline:
            match command:
                case ["echo", text]:
                    piped = text
                case ["chaincrf", "train", *rest]:
                    run(capsys, "train", *rest, "--epochs", 1)
                case ["chaincrf", name, *rest] if name not in ("fetch", "demo"):
                    piped = run(capsys, name, *rest, stdin=piped.encode()).out
                case _:
                    check(command)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_and_flags_in_running_text_exist(page):
    scripts = "".join(read(path) for path in re.findall(r"python (\S+\.py)", read(page)))
    options = {flag for command in COMMANDS.values() for p in command.params for flag in p.opts}
    for code in inline_code(page):
        if re.match(r"(chaincrf|make|pip|python) ", code):
            check(shlex.split(code))
        elif code.startswith("--"):
            for flag in re.findall(r"--[\w-]+", code):
                assert flag in {*options, "--help"} or f'"{flag}"' in scripts, flag


@pytest.mark.parametrize(
    "command",
    [
        "chaincrf tag model --fast",
        "chaincrf fetch nothing",
        "make nothing",
        "pip install .[nothing]",
        "pip install nothing",
        "python benchmarks/speed.py nothing",
        "python benchmarks/speed.py --nothing",
        "nothing",
    ],
)
def test_a_wrong_command_does_not_pass(command):
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        check(command.split())


@cache
def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(folder, link):
    name, _, anchor = link.partition("#")
    return (folder / name).exists() and (not anchor or anchor in anchors(folder / name))


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    path = ROOT / page
    links = re.findall(r"\]\((?!https:)([^)]+)\)", re.sub(r"`[^`]+`", "", prose(page)))
    links = [path.name + link if link.startswith("#") else link for link in links]
    assert [link for link in links if not resolves(path.parent, link)] == []


def test_the_pages_that_the_source_names_exist():
    text = "".join(path.read_text("utf-8") for path in SOURCES)
    links = re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", text)
    assert links and [link for link in links if not resolves(ROOT, link)] == []


def test_both_readmes_index_every_page_and_quote_the_measured_figures():
    found = []
    for readme in ("README.md", "README.zh.md"):
        links = re.findall(r"\]\((docs/[^)]+)\)", read(readme))
        assert {link.partition("#")[0] for link in links} == {p for p in PAGES if "/" in p}
        figures = re.findall(r"\*\*([\d.]+)\*\*", read(readme))
        row = re.search(r"^\| 32×128×17 .*", read("docs/speed.md"), re.M)[0]
        assert figures and set(figures) <= set(re.findall(r"[\d.]+", row))
        found.append(
            (links, figures, [re.sub(" +#.*", "", x) for _, x in FENCE.findall(read(readme))])
        )
    assert found[0] == found[1]


def test_the_table_of_environment_variables_is_complete():
    reads = r"(?:environ(?:\.get\(|\.setdefault\(|\[)|getenv\()['\"](\w+)"
    used = {name for path in SOURCES for name in re.findall(reads, path.read_text("utf-8"))}
    table = read("docs/backends.md").partition("## Environment variables")[2]
    first_cells = "".join(re.findall(r"^\|([^|]+)", table, re.M))
    assert set(re.findall(r"`(\w+)`", first_cells)) == used


def test_the_api_reference_is_current():
    assert read("docs/api.md") == api_reference.render(), "run `make docs`"


def test_the_api_reference_has_every_public_name():
    sections = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", read("docs/api.md"), re.S | re.M))
    for line in read("tests/public_names.txt").splitlines():
        if line.startswith("chaincrf "):
            _, command, *rest = line.split()
            entry = re.search(rf"`chaincrf {command}\b.*\n\n.*", sections["Commands"])[0]
            entry = entry.replace("the reading options", sections["Commands"].partition("**")[0])
            assert not rest or rest[0] in entry.lower(), line
        elif (name := line.partition("(")[0]) not in sections:
            owner, _, member = name.rpartition(".")
            text = sections[owner] + sections.get(api_reference.ORIGINALS.get(owner), "")
            assert member in ("__init__", "__new__") or re.search(f"`{member}[`(]", text), line
