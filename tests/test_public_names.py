"""The public names and signatures are kept for good: a line of public_names.txt never changes,
but to gain an optional argument. To print today's: KERAS_BACKEND=torch python THIS_FILE"""

import inspect
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

MODULES = [
    "",
    ".errors",
    ".numpy",
    ".jax",
    ".corpus",
    ".crfsuite",
    ".crfsuite.metrics",
    ".crfsuite.scorers",
    ".crfsuite.utils",
    ".hf",
    ".keras",
    ".keras.text",
]


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def members(name, cls):
    """Those that the project defines, and not those that come from a framework."""
    for member, value in vars(cls).items():
        if member in ("__init__", "__new__", "__call__") or not member.startswith("_"):
            if isinstance(value, classmethod | staticmethod) or inspect.isfunction(value):
                yield f"{name}.{member}{signature(getattr(cls, member))}"
            elif inspect.isdatadescriptor(value):
                yield f"{name}.{member}"


def names():
    for module in (import_module(f"chaincrf{name}") for name in MODULES):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield name + (signature(value) if inspect.isfunction(value) else "")
            if inspect.isclass(value):
                yield from sorted(members(name, value))


def commands():
    from chaincrf.cli._app import app

    for name in app.list_commands(None):
        command = app.get_command(None, name)
        for parameter in command.params:
            spellings = " ".join([*parameter.opts, *parameter.secondary_opts])
            yield f"chaincrf {name} {spellings}{'' if parameter.required else ' (optional)'}"
        if not command.params:
            yield f"chaincrf {name}"


def test_they_are_as_pinned():
    # Another process, since Keras has one back end for the life of each.
    environment = {**os.environ, "KERAS_BACKEND": "torch"}
    done = subprocess.run(
        [sys.executable, __file__], capture_output=True, text=True, env=environment
    )
    pinned = Path(__file__).with_name("public_names.txt").read_text("utf-8")
    assert done.stdout.splitlines() == pinned.splitlines(), done.stderr


if __name__ == "__main__":
    sys.path.pop(0)  # tests/keras would stand in for Keras
    print(*names(), *commands(), sep="\n")
