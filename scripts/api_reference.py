"""Write docs/api.md: the names of tests/public_names.txt, each with its docstring.

It parses the source and imports only the options, so it needs no framework.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from chaincrf import options
from chaincrf.keywords import declared

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/api.md"
PREFACE = """\
<!-- `make docs` writes this page from the docstrings. -->
# API

[reference.md](reference.md) explains the terms, such as B, L and T, and the edge cases.
"""
READING = list(declared(options.ReadingOptions))
READING_LINK = "the [reading options](corpora.md#options)"

# The library whose interface each implements. Only such a member may go without a docstring.
INTERFACES = {
    "chaincrf.CRF": "torch",
    "chaincrf.crfsuite.BaseTrainer": "python-crfsuite",
    "chaincrf.crfsuite.CRF": "sklearn-crfsuite",
    "chaincrf.crfsuite.Tagger": "python-crfsuite",
    "chaincrf.crfsuite.Trainer": "python-crfsuite",
    "chaincrf.crfsuite.metrics": "sklearn-crfsuite",
    "chaincrf.crfsuite.scorers": "sklearn-crfsuite",
    "chaincrf.crfsuite.utils": "sklearn-crfsuite",
    "chaincrf.hf.CRFConfig": "transformers",
    "chaincrf.hf.CRFPipeline": "transformers",
    "chaincrf.jax.LinearChain": "JAX",
    "chaincrf.keras.CRF": "Keras",
    "chaincrf.keras.ModelWithCRFLoss": "Keras",
    "chaincrf.keras.text": "tensorflow-addons",
}
# Of a drop-in, the members that add to the original or differ from it. The others are only named.
DIFFERING = {
    "chaincrf.crfsuite.BaseTrainer": "append train",
    "chaincrf.crfsuite.CRF": "fit distribution modelfile",
    "chaincrf.crfsuite.Tagger": "",
    "chaincrf.crfsuite.utils": "",
    "chaincrf.keras.ModelWithCRFLoss": "accuracy_fn distribution crf_loss compute_loss compile "
    "predict",
    "chaincrf.keras.text": "crf_log_likelihood crf_marginals crf_decode viterbi_decode",
}
# Of these, only what differs from the original is shown.
ORIGINALS = dict.fromkeys(
    ["chaincrf.numpy.LinearChain", "chaincrf.jax.LinearChain"], "chaincrf.LinearChain"
)

Definition = ast.Module | ast.ClassDef | ast.FunctionDef


def find(name: str) -> Definition | None:
    """Where a dotted name is defined, following imports. None for a plain value."""
    path = ROOT.joinpath("src", *name.split("."))
    owner, _, short = name.rpartition(".")
    for file in (path.with_suffix(".py"), path / "__init__.py"):
        # On a file system that ignores case, `Tagger` would pass for `tagger`.
        if name.islower() and file.exists():
            module = ast.parse(file.read_text("utf-8"))
            return defined_in(module, short) or module  # a function hides a module of its name
    scope = find(owner)
    if found := defined_in(scope, short):
        return found
    for node in ast.walk(scope):
        if isinstance(node, ast.ImportFrom) and short in [alias.name for alias in node.names]:
            return find(f"{node.module}.{short}")
    return None


def defined_in(scope: Definition, name: str) -> Definition | None:
    return next((node for node in scope.body if getattr(node, "name", None) == name), None)


def docstring_of(node: Definition) -> str | None:
    """The docstring, and then the help of each option that `with_keywords` gives the function."""
    text = ast.get_docstring(node)
    for decorator in getattr(node, "decorator_list", ()):
        if match := re.fullmatch(r"with_keywords\((\w+)\)", ast.unparse(decorator)):
            listed = declared(getattr(options, match[1]))
            own = [f"\n    {name}: {x.help}" for name, x in listed.items() if name not in READING]
            if own:
                text += "\n\nOptions:" + "".join(own)
            if len(own) < len(listed):
                text += f"\n\nIt takes {READING_LINK}."
    return text


def as_markdown(docstring: str) -> str:
    """Indented `name: meaning` entries become a list, and paths of pages become links."""
    text = docstring.replace("\nArgs:\n", "\nArguments:\n")
    text = re.sub(r"^ {8}", "  ", text, flags=re.M)
    text = re.sub(
        r"^ {4}([\w, ]+):", lambda m: "- " + quoted(m[1].split(", ")) + ":", text, flags=re.M
    )
    return re.sub(r"docs/([\w-]+\.md)(#[\w-]+)?", r"[\1](\1\2)", text)


def quoted(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def section(
    name: str, signature: str, members: dict[str, str], shared: dict[str, str]
) -> Iterator[str]:
    """The paragraphs on a class, module or function. `members` maps names to signatures."""
    scope = find(name)
    docstring = docstring_of(scope)
    if not docstring:
        raise ValueError(f"{name} needs a docstring")
    members = {member: rest for member, rest in members.items() if shared.get(member) != rest}
    signature = members.pop("__init__", members.pop("__new__", signature))
    # Neither is for callers: a named tuple's class, and positional arguments that only raise.
    signature = signature.replace("_cls, ", "").replace("*refused", "*")
    yield f"## {name}"
    if signature:
        yield f"`{name.rpartition('.')[2]}{signature}`"
    yield as_markdown(docstring)

    nodes = {member: defined_in(scope, member) for member in members}
    undocumented = []
    for member in sorted(members, key=lambda member: getattr(nodes[member], "lineno", 0)):
        text = nodes[member] and docstring_of(nodes[member])
        if text and member in DIFFERING.get(name, member).split():
            yield f"**`{member}{members[member]}`**"
            yield as_markdown(text)
        elif f"`{member}`" not in as_markdown(docstring):
            undocumented.append(member)
    if undocumented and name not in INTERFACES:
        raise ValueError(f"{name} needs docstrings for {', '.join(undocumented)}")
    if undocumented:
        yield f"As in {INTERFACES[name]}: {quoted(undocumented)}."


def commands(lines: list[str]) -> Iterator[str]:
    parameters = defaultdict(list)
    for _, command, *rest in map(str.split, lines):
        parameters[command] += [(word, "(optional)" not in rest) for word in rest[:1]]
    yield "## Commands"
    reading = [f"--{name.replace('_', '-')}" for name in READING]
    yield f"Each command's `--help` explains its options. Most take {READING_LINK}:"
    yield f"{quoted(reading)}."
    for command, words in parameters.items():
        usage, flags = ["chaincrf", command], []
        for word, required in words:
            if not word.startswith("-"):
                usage.append(word.upper() if required else f"[{word.upper()}]")
            elif required:
                usage += [word, word[2:].upper()]
            else:
                flags.append(word)
        yield f"**`{' '.join(usage)}`**"
        summary = ast.get_docstring(find(f"chaincrf.cli.{command}.command")).partition("\n")[0]
        listed = quoted(flags)
        if set(reading) <= set(flags):
            listed = quoted([x for x in flags if x not in reading]) + ", and the reading options"
        yield f"{summary} Options: {listed}." if flags else summary


def render() -> str:
    lines = (ROOT / "tests/public_names.txt").read_text("utf-8").splitlines()
    signatures: dict[str, str] = {}
    members: dict[str, dict[str, str]] = defaultdict(dict)
    for line in lines:
        if match := re.fullmatch(r"([\w.]+)\.(\w+)(\(.*)?", line):
            owner, short, signature = match.groups("")
            if owner in signatures:
                members[owner][short] = signature
            else:
                signatures[f"{owner}.{short}"] = signature

    packages = defaultdict(list)
    for name in signatures:
        package, _, short = name.rpartition(".")
        packages[package].append(f"[{short}](#{name.replace('.', '').lower()})")
    contents = [f"- `{package}`: {', '.join(links)}" for package, links in packages.items()]
    paragraphs = [PREFACE, "\n".join([*contents, "- [Commands](#commands)"])]
    for name, signature in signatures.items():
        paragraphs += section(name, signature, members[name], members[ORIGINALS.get(name, "")])
    paragraphs += commands([line for line in lines if line.startswith("chaincrf ")])
    return "\n\n".join(paragraph.strip() for paragraph in paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
