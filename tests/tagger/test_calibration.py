"""Scores that mean what they say, thresholds on them, and entropy."""

import json
import math
import shutil

import numpy as np
import pytest

from chaincrf import Tagger
from chaincrf.corpus import Sentence
from chaincrf.errors import InputError
from chaincrf.tagger.calibration import Calibration, calibration_error
from tests.cli.running import run
from tests.tagger import toy


def test_it_finds_the_line_that_made_the_outcomes():
    rng = np.random.default_rng(0)
    odds = rng.uniform(-3, 12, 5000)
    right = rng.random(5000) < 1 / (1 + np.exp(1 - 0.4 * odds))
    outcomes = list(zip((1 / (1 + np.exp(-odds))).tolist(), right.tolist(), strict=True))
    fitted = Calibration.fit(outcomes)
    assert fitted == pytest.approx((0.4, -1), abs=0.08)
    assert calibration_error([(fitted(p), x) for p, x in outcomes]) < 0.02
    assert calibration_error(outcomes) > 0.1


@pytest.mark.parametrize(
    "outcomes",
    [[(1.0, True)] * 999, [(1.0, False)] * 999, [(0.0, True)], [(0.1, True), (0.9, False)] * 99],
    ids=range(4),
)
def test_any_dev_set_gives_rising_scores(outcomes):
    scores = [Calibration.fit(outcomes)(p) for p in (0, 0.3, 0.9, 1)]
    assert scores == sorted(scores) and 0 <= scores[0] < scores[-1] <= 1


def test_the_error_is_the_weighted_gap():
    outcomes = [(0.95, True), (1.0, False), (0.25, True)]
    assert calibration_error(outcomes) == pytest.approx((0.95 + 0.75) / 3)


@pytest.fixture(scope="module")
def half_right(tmp_path_factory):
    """A model whose dev set denies every other sentence's entities."""
    folder, dev = tmp_path_factory.mktemp("half"), toy.sentences("en", 200, 1)
    dev = [Sentence.from_tokens(s.tokens, s.spans() * (n % 2)) for n, s in enumerate(dev)]
    Tagger.train(toy.sentences("en", 60), folder, dev=dev, tasks="ner", **toy.QUICK)
    return folder, dev


def test_the_dev_set_calibrates_and_a_model_without_it_keeps_its_scores(half_right, tmp_path):
    folder, dev = half_right
    assert Tagger.load(folder).evaluate(dev)["ner"]["calibration_error"] < 0.08
    path = shutil.copytree(folder, tmp_path / "copy") / "model.json"
    manifest = json.loads(path.read_bytes())
    del manifest["heads"]["ner"]["calibration"]
    path.write_text(json.dumps(manifest))
    assert Tagger.load(path.parent).evaluate(dev)["ner"]["calibration_error"] > 0.3


def test_each_threshold_gives_what_evaluate_says(half_right, capsys, tmp_path):
    folder, dev = half_right
    tagger = Tagger.load(folder)
    rows = tagger.evaluate(dev)["ner"]["thresholds"]
    assert rows[0]["predicted"] > rows[-1]["predicted"]
    for row in rows:
        results = tagger.tag([s.tokens for s in dev], min_score=row["min_score"])
        assert sum(len(result["entities"]) for result in results) == row["predicted"]
    shown = run(capsys, "evaluate", folder, toy.write_entities(tmp_path / "dev", dev)).out
    assert "--min-score" in shown and "expected calibration error" in shown
    assert '"entities": []' in run(capsys, "tag", folder, "--min-score", 0.9, stdin=b"Grace").out
    for bad in (90, -1, math.nan, "0.5"):
        with pytest.raises(InputError, match="`min_score` must be"):
            tagger.tag([], min_score=bad)


def test_entropy_is_that_of_all_alternatives_and_adds_up_over_lines(tmp_path_factory):
    tagger = Tagger.load(toy.model_folder(tmp_path_factory, "zh"))
    one, two, empty = tagger.tag(["焱京书", "焱京书\n焱京书", ""], entropy=True)
    (result,) = tagger.tag(["焱京书"], top_k=1000)
    for task in tagger.tasks:
        scores = [x["score"] for x in result["alternatives"] if x["task"] == task and x["score"]]
        assert one["entropy"][task] == pytest.approx(
            -sum(p * math.log(p) for p in scores), abs=1e-4
        )
        assert two["entropy"][task] == pytest.approx(2 * one["entropy"][task], rel=1e-4)
        assert empty["entropy"][task] == 0
