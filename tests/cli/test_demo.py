import os
import re
import shlex
import subprocess
import sys

import pytest

from chaincrf.cli import main
from chaincrf.corpus import read
from chaincrf.tagger.demo import SAMPLES


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """One run, in a locale that has no Chinese: what it printed, and where it ran."""
    folder = tmp_path_factory.mktemp("demo")
    environment = {**os.environ, "TMPDIR": str(folder), "PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-m", "chaincrf", "demo"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode(), folder


def test_the_demo_learns_to_tag_new_text(demo):
    output, _ = demo
    scores = [float(x) for x in re.findall(r"(?:segmentation|entities) (\d+\.\d)", output)]
    assert len(scores) == 3
    assert min(scores) > 60
    for found in ("/ 明天 /", "南京大学 (ORG", "Julia Turner (PER", "Dublin (LOC"):
        assert found in output


def test_the_demo_shows_the_ready_model_first(demo):
    ready, _, rest = demo[0].partition("Training two small taggers")
    assert "华为 / 手机 /" in ready and "复旦大学 (ORG" in ready and rest


def test_the_demo_says_what_its_sample_is_and_leaves_no_model_behind(demo):
    output, folder = demo
    assert "model-written and model-labelled" in output
    assert list(folder.rglob("*.safetensors")) == []


def test_the_commands_that_the_demo_prints_work(demo, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("TRAIN_FILE", "DEV_FILE", "TEST_FILE"):
        (tmp_path / name).write_text("Anna B-PER\nleft O\n")
    (tmp_path / "TEXT_FILE").write_text("Anna left\n")
    commands = re.findall(r"^  chaincrf (.*)$", demo[0], re.MULTILINE)
    assert len(commands) == 3
    for command in commands:
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(command))
        assert stopped.value.code == 0
    assert '"Anna left"' in capsys.readouterr().out


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.language)
def test_the_sample_is_sound_and_nothing_shown_was_trained_on(sample):
    train, test = read(sample.train), read(sample.test)
    assert (train.notices, test.notices) == ((), ())
    texts = [*sample.texts, *(sentence.text for sentence in [*train, *test])]
    assert len({text.replace(" ", "") for text in texts}) == len(texts)
    assert f"| {len(train)} / {len(test)} |" in (sample.train.parent / "README.md").read_text()
