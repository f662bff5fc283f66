import json
import os
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import torch

from chaincrf import atomic
from chaincrf.errors import InputError
from chaincrf.tagger import Tagger
from chaincrf.tagger.network import storage
from chaincrf.tagger.train import learner, loop
from chaincrf.tagger.train.parallel import Group
from chaincrf.tagger.train.run_folder import RunFolder
from tests.tagger import toy
from tests.tagger.network.encoders.tiny import save_tiny
from tests.tagger.train.test_partial_labels import only

TRAIN, DEV = toy.sentences("zh", 16), toy.sentences("zh", 6, seed=1)


def train(out, sentences=TRAIN, **options):
    return Tagger.train(sentences, out, **{**toy.QUICK, "epochs": 2, "dev": DEV, **options})


def run_folder(path):
    return RunFolder(path, Group(torch.device("cpu")), resume=False, overwrite=False)


def outcome(folder):
    """All that a run leaves, but for its timings. The manifest holds the weights' checksum."""
    records = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    names = sorted(path.name for path in folder.iterdir())
    return names, (folder / "model.json").read_bytes(), [r | {"seconds": 0} for r in records]


def interrupt_at(monkeypatch, stop):
    step = learner.Learner.step

    def interrupted(self, number, indices):
        if number == stop:
            raise KeyboardInterrupt
        return step(self, number, indices)

    monkeypatch.setattr(learner.Learner, "step", interrupted)
    return pytest.raises(KeyboardInterrupt)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(folder)
    return folder


def test_a_kill_around_any_write_leaves_a_model_and_resumes_to_the_same_end(
    unbroken, tmp_path, monkeypatch
):
    """A copy of the folder, taken just before or after a rename, is what a kill there leaves."""
    out, states, rename = tmp_path / "out", [], os.replace

    def snapshot():
        states.append(shutil.copytree(out, tmp_path / f"state-{len(states)}"))

    def watched(source, target):
        if target.name != "metrics.jsonl":
            snapshot()
        rename(source, target)
        if target.name in ("model.json", "checkpoint.safetensors", "training.json"):
            snapshot()

    with monkeypatch.context() as patch:
        patch.setattr(type(out), "replace", watched)
        train(out)

    has_model = [(state / "model.json").exists() for state in states]
    assert has_model == sorted(has_model) and sum(has_model) > 8
    for state, loads in zip(states, has_model, strict=True):
        assert not loads or Tagger.load(state).tag(["北京"])[0]["tokens"]
        train(state, resume=True)
        assert outcome(state) == outcome(unbroken), state.name


def test_a_long_epoch_resumes_from_its_middle(unbroken, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    with interrupt_at(monkeypatch, 3):
        train(tmp_path)
    monkeypatch.undo()
    train(tmp_path, resume=True, progress=True)
    assert "at step 4" in capsys.readouterr().err
    assert outcome(tmp_path) == outcome(unbroken)


def test_a_run_whose_epochs_had_another_number_of_steps_goes_on(unbroken, tmp_path, monkeypatch):
    with interrupt_at(monkeypatch, 3):
        train(tmp_path)
    monkeypatch.undo()
    folder = run_folder(tmp_path)
    position, state = folder.load_checkpoint()
    position.step = position.epochs[0]["step"] = 1
    folder.save_checkpoint(position, state)
    train(tmp_path, resume=True)
    assert outcome(tmp_path)[1] == outcome(unbroken)[1]


def test_a_hugging_face_encoder_resumes_exactly_too(tmp_path, monkeypatch):
    save_tiny("bert", tmp_path / "bert")
    options = {"encoder": str(tmp_path / "bert"), "adversarial": 1.0}
    train(tmp_path / "unbroken", **options)
    with interrupt_at(monkeypatch, 3):
        train(tmp_path / "broken", **options)
    monkeypatch.undo()
    train(tmp_path / "broken", resume=True, **options)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


def test_overwriting_keeps_the_old_model_until_there_is_a_new_one(unbroken, tmp_path, monkeypatch):
    old = train(tmp_path, tasks=["ner"]).tag(["李华去上海"])
    with interrupt_at(monkeypatch, 1):
        train(tmp_path, overwrite=True)
    monkeypatch.undo()
    assert Tagger.load(tmp_path, device="cpu").tag(["李华去上海"]) == old
    train(tmp_path, resume=True)
    assert outcome(tmp_path) == outcome(unbroken)


def stopped_by(release, tmp_path, monkeypatch):
    """Unpack the runs that a release left after their first epoch: see saved/README.md."""
    with zipfile.ZipFile(Path(__file__).parent / f"saved/stopped-{release}.zip") as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return {"epochs": 3, "tasks": "ner", "resume": True}


def test_a_run_that_the_last_release_stopped_goes_on_to_the_end(tmp_path, monkeypatch):
    options = {**stopped_by("v2", tmp_path, monkeypatch), "encoder": "linear"}
    first = outcome(tmp_path / "base")[2][0]
    with pytest.raises(InputError, match="sentences have changed"):
        train("base", TRAIN[1:], **options)
    resumed, log = train("base", **options), outcome(tmp_path / "base")[2]
    assert log[0] == first and log[2]["loss"] < log[1]["loss"] < first["loss"]
    assert resumed.tag(["李华去上海"]) == train("base", **options).tag(["李华去上海"])


def test_a_run_whose_model_has_grown_since_goes_on_from_its_weights(tmp_path, monkeypatch):
    options = {**stopped_by("v1", tmp_path, monkeypatch), "encoder": None, "init_from": "base"}
    people = only("PER", toy.sentences("zh", 24, seed=2))
    texts = [sentence.text for sentence in people]
    stopped = Tagger.load("further").tag(texts, entropy=True)

    def compare_and_stop(self, *_):
        found = Tagger(self.model.eval()).tag(texts, entropy=True)
        # Not exactly, since it has forgotten the rare features.
        expected = pytest.approx([x["entropy"]["ner"] for x in stopped], rel=0.03)
        assert [x["entropy"]["ner"] for x in found] == expected
        assert [
            x["entropy"]["ner"] for x in Tagger.load("base").tag(texts, entropy=True)
        ] != expected
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(learner.Learner, "step", compare_and_stop)
        train("further", people, **options)
    train("further", people, **options)
    assert [record["epoch"] for record in outcome(tmp_path / "further")[2]] == [1, 2, 3]


def test_another_run_cannot_be_resumed(unbroken):
    before = outcome(unbroken)
    with pytest.raises(InputError, match="`epochs` was 2 and is now 5"):
        train(unbroken, resume=True, epochs=5)
    with pytest.raises(InputError, match="sentences have changed"):
        train(unbroken, TRAIN[1:], resume=True)
    assert outcome(unbroken) == before


def test_a_damaged_checkpoint_is_named_with_its_remedy(unbroken, tmp_path, monkeypatch):
    with interrupt_at(monkeypatch, 3):
        train(tmp_path)
    monkeypatch.undo()
    checkpoint = tmp_path / "checkpoint.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"checkpoint.safetensors is damaged.*Delete it"):
        train(tmp_path, resume=True)
    checkpoint.unlink()
    train(tmp_path, resume=True)
    assert outcome(tmp_path) == outcome(unbroken)


def test_two_runs_cannot_share_a_folder(tmp_path):
    with closing(run_folder(tmp_path)) as first:
        first.open({}, str)
        with pytest.raises(InputError, match="Another run is training"):
            train(tmp_path, overwrite=True)


def test_what_a_killed_write_left_beside_its_draft_is_cleared(tmp_path):
    killed = atomic.draft_in(tmp_path)
    killed.__enter__().with_name(".tmp-of-safetensors").touch()
    with closing(run_folder(tmp_path)) as folder:
        folder.open({}, str)
    assert {path.name for path in tmp_path.rglob("*")} <= {"training.json", ".lock"}


@pytest.mark.skipif(os.name == "nt", reason="limits the size of files with setrlimit")
def test_a_write_that_fails_keeps_the_old_model(unbroken, tmp_path):
    import resource

    folder = shutil.copytree(unbroken, tmp_path / "model")
    model, limits = storage.load_model(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write"):
            storage.save_model(model, folder, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome(folder) == outcome(unbroken)
