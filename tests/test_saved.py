"""What the first release pickled, scripted or exported loads, and gives the same results."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from chaincrf import CRF, TagSet
from tests.tagger.test_saved import near

SAVED = Path(__file__).parent / "saved" / "v0.1"
EXPECTED = {
    name: torch.tensor(value) if name != "decode" else value
    for name, value in json.loads((SAVED / "expected.json").read_bytes()).items()
}
BATCH = EMISSIONS, TAGS, MASK = EXPECTED["emissions"], EXPECTED["tags"], EXPECTED["mask"]


def unpickled(name):
    return pickle.loads((SAVED / f"{name}.pickle").read_bytes())


def assert_expected(**found):
    torch.testing.assert_close(found, {name: EXPECTED[name] for name in found})


@pytest.mark.parametrize("form", ["module", "script"])
def test_a_layer_keeps_its_weights_and_its_constraints(form):
    if form == "module":
        crf = torch.load(SAVED / "module.pt", weights_only=False)["crf"]
        assert type(crf) is CRF
        assert_expected(loss=crf.loss(*BATCH))
        assert torch.jit.script(crf).decode(EMISSIONS, MASK) == EXPECTED["decode"]
    else:
        crf = torch.jit.load(SAVED / "script.pt")
    assert_expected(rows=crf(*BATCH, "none"))
    assert crf.decode(EMISSIONS, MASK) == EXPECTED["decode"]
    with pytest.raises((ValueError, RuntimeError), match="start -> I-PER is not allowed"):
        crf(EMISSIONS, torch.full_like(TAGS, 2))


def test_an_exported_program_gives_its_results_and_its_gradient():
    emissions = EMISSIONS.clone().requires_grad_()
    found = torch.export.load(SAVED / "program.pt2").module()(emissions, TAGS, MASK)
    (found["loss"] + found["entropy"].sum()).backward()
    assert len(found) == 6
    assert_expected(**found, gradient=emissions.grad)


def test_no_operator_has_changed_its_schema():
    for line in (SAVED / "schemas.txt").read_text().splitlines():
        name = line.removeprefix("chaincrf::").partition("(")[0]
        assert str(getattr(torch.ops.chaincrf, name).default._schema) == line


def test_a_distribution_and_its_paths():
    chain, paths = unpickled("results")
    assert_expected(marginals=chain.marginals(), entropy=chain.entropy(), top_k=paths.tags)


def test_a_tag_set_and_its_spans():
    tagset, spans = unpickled("tagset")
    made = TagSet.for_types(["PER"], "BIOES")
    assert (tagset, tagset.allowed_moves()) == (made, made.allowed_moves())
    assert tagset.spans(TAGS[0]) == spans == [(0, 3, "PER")]
    assert tagset.tags(spans, 4) == ["B-PER", "I-PER", "E-PER", "O"]


@pytest.mark.parametrize("name", ["bilstm-char", "cnn-word"])
def test_a_tagger(name):
    path = Path(__file__).parent / "tagger" / "saved" / f"v1-{name}" / "expected.jsonl"
    expected = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    tagger = unpickled(f"tagger-{name}")
    assert tagger.tag([result["text"] for result in expected], top_k=1) == near(expected)


@pytest.mark.parametrize(
    "code",
    [
        # A pickle imports what it names.
        "import pickle, sys\n"
        "assert len(pickle.load(open('tagset.pickle', 'rb'))[0]) == 5\n"
        "assert 'torch' not in sys.modules\n"
        "import torch\n"
        "layers = [torch.load('module.pt', weights_only=False)['crf']]\n"
        "assert pickle.load(open('tagger-cnn-word.pickle', 'rb')).tag(['Hello'])\n",
        # This import registers the operators.
        "import torch\n"
        "from chaincrf import CRF\n"
        "layers = [torch.jit.load('script.pt')]\n"
        "torch.export.load('program.pt2')\n",
    ],
    ids=["pickles", "graphs"],
)
def test_a_new_process_needs_no_more_imports_than_it_did(code):
    batch = f"torch.tensor({EMISSIONS.tolist()}), torch.tensor({MASK.tolist()})"
    command = [sys.executable, "-c", f"{code}print(layers[0].decode({batch}))"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=SAVED)
    assert done.stdout == f"{EXPECTED['decode']}\n", done.stderr


def test_importing_the_package_puts_no_finder_before_pythons_own():
    code = "import sys; own = [*sys.meta_path]; import chaincrf; assert sys.meta_path[:-1] == own"
    subprocess.run([sys.executable, "-c", code], check=True)
