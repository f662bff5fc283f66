"""An option's keyword, flag, check and help all come from its one declaration."""

import inspect
import json

import numpy as np
import pytest

from chaincrf import Tagger
from chaincrf.errors import InputError
from tests.cli.running import run
from tests.tagger import toy


def test_help_in_python_and_in_the_command_shows_each_option(capsys):
    assert inspect.signature(Tagger.train).parameters["dev_share"].default == 0.1
    assert "dev_share: The share held out for heads with no `dev`." in Tagger.train.__doc__
    shown = " ".join(run(capsys, "train", "--help").out.split())
    assert "heads with no --dev. [above 0 and below 1]" in shown and "[default: 0.1]" in shown


def test_a_range_holds_for_the_keyword_and_for_the_flag(tmp_path, capsys):
    with pytest.raises(InputError, match="`batch_size` must be at least 1, not 0"):
        Tagger.train("absent", tmp_path, batch_size=0)
    refused = run(capsys, "train", "absent", "--out", tmp_path, "--batch-size", 0, status=2)
    assert "--batch-size must be at least 1, not 0" in refused.err


def test_an_unknown_keyword_is_refused(tmp_path):
    with pytest.raises(TypeError, match=r"no option 'task'\. The options: .*tasks"):
        Tagger.train("absent", tmp_path, task="ner")


def test_numpys_numbers_are_taken_and_none_means_the_default(tmp_path):
    given = {"epochs": np.int64(1), "head_lr": np.float32(0.5), "seed": None}
    given["loss_weights"] = {"NER": np.float32(2)}
    Tagger.train(files=toy.sentences("en", 8), out=tmp_path, encoder="linear", **given)
    recorded = json.loads((tmp_path / "training.json").read_bytes())["options"]
    assert [recorded[name] for name in given] == [1, 0.5, 0, {"ner": 2}]
