"""A pool's workers get a tagger once, and any other pickle holds the whole model."""

import multiprocessing
import pickle
from multiprocessing.reduction import ForkingPickler

from chaincrf import Tagger
from tests.tagger import toy


def test_a_chunk_of_work_holds_no_weights_and_is_loaded_once(tmp_path_factory):
    tagger = Tagger.load(toy.model_folder(tmp_path_factory, "zh"))
    chunk = ForkingPickler.dumps(tagger.segment)
    assert len(chunk) < 1000 < 100_000 < len(pickle.dumps(tagger.segment))
    del tagger
    first, second = pickle.loads(chunk), pickle.loads(chunk)
    assert first.__self__ is second.__self__ and first("李华去北京。")[:2] == ["李华", "去"]


def test_a_process_that_has_the_tagger_already_does_not_load_it(tmp_path_factory):
    tagger = Tagger.load(toy.model_folder(tmp_path_factory, "zh"))
    assert pickle.loads(ForkingPickler.dumps(tagger)) is tagger


def test_taggers_travel_to_a_pool_and_back(tmp_path_factory):
    folder, texts = toy.model_folder(tmp_path_factory, "zh"), ["李华去北京。", "老师喜欢书。"] * 4
    tagger = Tagger.load(folder)
    expected = [tagger.segment(text) for text in texts]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(tagger.segment, texts) == expected
        returned = pool.apply(Tagger.load, (folder,))
    assert [returned.segment(text) for text in texts] == expected
