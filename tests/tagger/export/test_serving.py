"""An exported model is a tagger like any other."""

import json
import os
import pickle
import shutil
import subprocess
import sys

import onnxruntime
import pytest

from chaincrf import Tagger
from chaincrf.errors import InputError
from tests.tagger import toy
from tests.tagger.export.comparing import TEXTS, approximately

HIDDEN = "torch", "transformers", "onnx", "onnx_ir", "onnxscript"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_k": 3, "entropy": True},
        {"tasks": "ner", "min_score": 0.5},
        {"pretokenized": True},
        {"dictionary": ["欢北"], "entities": {"老师": "PER"}},
    ],
    ids=lambda options: "+".join(options),
)
def test_float32_gives_the_original_s_results(trained, in_float32, options):
    texts = TEXTS[:3] if "top_k" in options else TEXTS  # Long texts have many ties.
    found = Tagger.load(in_float32).tag(texts, **options)
    assert found == approximately(Tagger.load(trained()).tag(texts, **options))
    assert found[0]["entities"]


def test_a_text_s_results_in_int8_do_not_depend_on_its_batch(in_int8):
    tagger = Tagger.load(in_int8)
    texts = [*TEXTS, *(sentence.text for sentence in toy.sentences("zh", 60, seed=2))]
    alone = [tagger.tag([text], entropy=True)[0] for text in texts]
    # One scale for a whole batch would move the scores a hundred times as far.
    assert tagger.tag(texts, entropy=True) == approximately(alone, 1e-4)


def test_the_commands_and_pickles_need_neither_torch_nor_transformers(in_int8, tmp_path):
    tagger, dev = Tagger.load(in_int8), toy.sentences("zh", 10)
    (tmp_path / "pickle").write_bytes(pickle.dumps(tagger))
    (tmp_path / "raw").write_text("\n".join(TEXTS[:2]), "utf-8")
    toy.write_entities(tmp_path / "gold.conll", dev)
    code = f"""
import contextlib, json, pickle, sys
sys.modules.update(dict.fromkeys({HIDDEN}))
from chaincrf.cli import main
tagger = pickle.loads(pickle.dumps(pickle.load(open("pickle", "rb"))))
print(json.dumps(tagger.tag({TEXTS!a})))
for command, file in ("tag", "raw"), ("evaluate", "gold.conll"):
    with contextlib.suppress(SystemExit):
        main([command, sys.argv[1], file])
"""
    command = [sys.executable, "-c", code, str(in_int8)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=True)
    unpickled, *lines = done.stdout.splitlines()
    assert json.loads(unpickled) == tagger.tag(TEXTS)
    assert list(map(json.loads, lines[:2])) == tagger.tag(TEXTS[:2])
    assert f"{100 * tagger.evaluate(dev)['ner']['f1']:.2f}" in "".join(lines[2:]), done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_server_tags_and_exits_and_nothing_is_reported(in_int8):
    code = """
import os, signal, sys
from chaincrf import Tagger
def check_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.addaudithook(check_import)
tagger = Tagger.load(sys.argv[1])
expected = tagger.tag(["\\u6211" * 50])
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
assert tagger.tag(["\\u6211" * 50]) == expected
"""
    variables = {name: x for name, x in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", code, str(in_int8)]
    subprocess.run(command, env=variables | {"OMP_NUM_THREADS": "2"}, check=True)


def test_it_tags_and_pickles_after_its_files_are_overwritten(in_float32, tmp_path):
    tagger = Tagger.load(shutil.copytree(in_float32, tmp_path / "copy"))
    expected = tagger.tag(TEXTS)
    for path in tmp_path.rglob("*.safetensors"):
        path.write_bytes(b"")
    assert tagger.tag(TEXTS) == pickle.loads(pickle.dumps(tagger)).tag(TEXTS) == expected
    with pytest.raises(InputError, match="is damaged"):
        Tagger.load(tmp_path / "copy")


def test_spacy_runs_and_saves_it(in_int8, tmp_path):
    spacy = pytest.importorskip("spacy")
    nlp = spacy.blank("zh")
    nlp.add_pipe("chaincrf", config={"model": str(in_int8)})
    nlp.to_disk(tmp_path)
    expected = [entity["text"] for entity in Tagger.load(in_int8).tag(TEXTS[:1])[0]["entities"]]
    assert [entity.text for entity in spacy.load(tmp_path)(TEXTS[0]).ents] == expected != []


@pytest.fixture
def providers_asked(monkeypatch):
    """Stands in for a build with CUDA, whose sessions really run on the CPU."""
    asked = []

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers):
            super().__init__(model, options, providers[-1:])
            asked.append(providers)

        def get_providers(self):
            return asked[-1]

    available = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    return asked


@pytest.mark.parametrize(("device", "index"), [(None, 0), ("cuda:1", 1)])
def test_float32_takes_a_gpu_provider(trained, in_float32, providers_asked, device, index):
    found = Tagger.load(in_float32, device=device).tag(TEXTS)
    assert providers_asked[0][0] == ("CUDAExecutionProvider", {"device_id": index, "use_tf32": 0})
    assert found == approximately(Tagger.load(trained()).tag(TEXTS))


def test_int8_stays_on_the_cpu(in_float32, in_int8, providers_asked):
    Tagger.load(in_int8)
    Tagger.load(in_float32, device="cpu")
    assert providers_asked == [["CPUExecutionProvider"]] * 4


def test_a_gpu_that_cannot_start_is_an_error_only_if_it_was_named(in_float32, providers_asked):
    onnxruntime.InferenceSession.get_providers = lambda _: ["CPUExecutionProvider"]
    assert Tagger.load(in_float32).tag(TEXTS[:1])[0]["entities"]
    with pytest.raises(InputError, match="cannot start on the device 'cuda'"):
        Tagger.load(in_float32, device="cuda")


@pytest.mark.parametrize("device", ["mps", "cuda:first"])
def test_a_device_that_it_lacks_is_refused(in_float32, providers_asked, device):
    with pytest.raises(InputError, match="has only cpu, cuda"):
        Tagger.load(in_float32, device=device)
