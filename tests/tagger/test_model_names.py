"""`zh` and `hf://` stand for a model wherever a folder does."""

import json
import shutil
import sys

import pytest

from chaincrf import Tagger
from chaincrf.errors import InputError, MissingExtraError
from tests.cli.running import run
from tests.tagger import toy

TEXT = "李华去北京。"


@pytest.fixture
def folders(tmp_path_factory, tmp_path, monkeypatch):
    """Install the Chinese model as `zh`, and put both in the cache of a hub that is offline."""
    constants = pytest.importorskip("huggingface_hub.constants")
    folders = {name: toy.model_folder(tmp_path_factory, name) for name in ("zh", "en")}
    package = tmp_path / "site/chaincrf_zh"
    shutil.copytree(folders["zh"], package / "model")
    (package / "__init__.py").touch()
    monkeypatch.syspath_prepend(package.parent)
    repository = tmp_path / "cache/models--team--tagger"
    (repository / "refs").mkdir(parents=True)
    for revision, commit, name in (("main", "a" * 40, "zh"), ("v1", "b" * 40, "en")):
        (repository / "refs" / revision).write_text(commit)
        shutil.copytree(folders[name], repository / "snapshots" / commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    return folders


@pytest.mark.parametrize("name", ["zh", "hf://team/tagger"])
def test_a_name_serves_wherever_a_folder_does(name, folders, capsys):
    expected = Tagger.load(folders["zh"]).tag([TEXT])
    assert Tagger.load(name).tag([TEXT]) == expected
    assert [json.loads(run(capsys, "tag", name, stdin=TEXT.encode()).out)] == expected
    sentences = toy.sentences("zh", 12)
    assert Tagger.train(sentences, "further", init_from=name, epochs=1).unit == "char"
    raw = [sentence.text for sentence in sentences]
    assert "pos" in Tagger.train([], "student", teacher=name, unlabelled=raw, **toy.QUICK).tasks
    nlp = pytest.importorskip("spacy").blank("zh")
    assert "PER" in nlp.add_pipe("chaincrf", config={"model": name}).labels
    assert [entity.text for entity in nlp(TEXT).ents] == ["李华", "北京"]


def test_a_revision_chooses_the_model(folders):
    assert Tagger.load("hf://team/tagger@v1").unit == "word"


def test_a_folder_comes_first_and_a_path_is_never_a_name(folders, tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        Tagger.load("./zh")
    shutil.copytree(folders["en"], tmp_path / "zh")
    assert Tagger.load("zh").unit == "word"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf://team/other", "Cannot get hf://team/other"),
        ("hf://team/tagger@v2", "Cannot get hf://team/tagger@v2"),
        ("hf://tagger", "Write hf://ORG/NAME"),
        ("team/tagger", "no such folder"),
    ],
)
def test_a_name_of_no_model_is_an_error(name, message, folders):
    with pytest.raises(InputError, match=message):
        Tagger.load(name)


def test_what_is_not_installed_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for package in ("chaincrf_zh", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=r"pip install \./models/zh"):
        Tagger.load("zh")
    with pytest.raises(MissingExtraError, match=r"\[hub\]"):
        Tagger.load("hf://team/tagger")
