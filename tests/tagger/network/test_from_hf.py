"""A folder that `chaincrf.hf` saved loads as a tagger, with the tags that its pipeline gives."""

import pickle
from pathlib import Path

import pytest
import torch

from chaincrf import Tagger, TagSet
from chaincrf.errors import InputError

transformers = pytest.importorskip("transformers")

from chaincrf.hf import CRFForTokenClassification, CRFPipeline  # noqa: E402
from tests.tagger import toy  # noqa: E402
from tests.tagger.network.encoders.tiny import save_tiny  # noqa: E402

TEXTS = {
    "word": [
        "ada saw New York, in 2008.",
        "a",
        "the “river” ＡＢ， cafe\u0301 😀 isn't\n\tthere [SEP] www.a.com/b",
        "the longest riverside " * 20 + "z" * 60 + " ends. " * 30,
    ],
    "char": [
        "我2008年去了北京，住在上海。",
        "我",
        " 他在 New York 的大學\n住了ＡＢ年😀 ",
        "我在北京的大学住了2008年，他去上海。" * 20,
    ],
}
SCHEMES = "BIO", "IOB1", "BILOU", "BMES", "BIOS", "IOE", "IOE1"
TYPES = ["LOC", "PER"]


def saved(folder, labels, kind="bert", **options):
    """Save a model with a random head, and give its pipeline."""
    encoder = save_tiny(kind, folder / "encoder")
    model = CRFForTokenClassification.from_encoder(encoder, labels, **options)
    for weight in (model.classifier.weight, model.classifier.bias, *model.crf.parameters()):
        torch.nn.init.normal_(weight, std=0.4)
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return CRFPipeline(model, tokenizer, device="cpu")


def assert_same_entities(tagger, pipeline, texts):
    theirs = [x for entities in pipeline(texts) for x in entities]
    ours = [x for result in tagger.tag(texts) for x in result["entities"]]
    assert [(x["start"], x["end"], x["label"]) for x in ours] == [
        (x["start"], x["end"], x["entity_group"]) for x in theirs
    ]
    assert [x["score"] for x in ours] == pytest.approx([x["score"] for x in theirs], rel=2e-3)
    assert len(ours) > 5


@pytest.mark.parametrize("unit", TEXTS)
@pytest.mark.parametrize(
    "labels",
    [
        *(TagSet.for_types(TYPES, scheme) for scheme in SCHEMES),
        ["I-PER", "[PAD]", "B-LOC", "O", "B-PER", "X"],
        TagSet(["O", "I-LOC", "I-PER"], "IOB1"),
        TagSet(["O", "B-LOC", "E-LOC", "S-PER"], "BIOES"),
        TagSet.for_types(TYPES, "BMES", outside=False),
        ["B", "I", "O"],
    ],
    ids=lambda labels: " ".join(getattr(labels, "labels", labels)),
)
def test_each_scheme_keeps_its_entities_and_scores(tmp_path, labels, unit):
    pipeline = saved(tmp_path, labels, unit=unit)
    assert_same_entities(Tagger.load(tmp_path), pipeline, TEXTS[unit])


@pytest.mark.parametrize("pooling", ["first", "last", "mean"])
@pytest.mark.parametrize("kind", ["bert", "roberta", "sentencepiece", "no-offsets"])
def test_each_tokenizer_and_pooling_keeps_them(tmp_path, kind, pooling):
    pipeline = saved(tmp_path, TagSet.for_types(TYPES, "BIO"), kind, pooling=pooling)
    assert_same_entities(Tagger.load(tmp_path), pipeline, TEXTS["word"])


@pytest.mark.parametrize(
    ("labels", "unit", "task"),
    [(list("BMES"), "char", "cws"), (list("BI"), "char", "cws"), (["NOUN", "VERB"], "word", "pos")],
)
def test_words_and_pos_tags_are_kept(tmp_path, labels, unit, task):
    pipeline, tagger = saved(tmp_path, labels, unit=unit), Tagger.load(tmp_path)
    assert tagger.tasks == (task,)
    for result, groups in zip(tagger.tag(TEXTS[unit]), pipeline(TEXTS[unit]), strict=True):
        ours = [(x["start"], x["end"], x.get("pos", "")) for x in result["tokens"]]
        assert ours == [(x["start"], x["end"], x["entity_group"]) for x in groups]


def test_characters_with_plain_labels_are_entities_of_one_character(tmp_path):
    pipeline = saved(tmp_path, ["COMMA", "O", "STOP"], unit="char")
    assert_same_entities(Tagger.load(tmp_path), pipeline, TEXTS["char"])


@pytest.mark.parametrize(("unit", "pooling"), [("word", "mean"), ("char", "first")])
def test_it_pickles_and_exports(tmp_path, unit, pooling):
    pytest.importorskip("onnxscript")
    pipeline = saved(tmp_path / "model", TagSet.for_types(TYPES, "BIO"), unit=unit, pooling=pooling)
    pickle.loads(pickle.dumps(Tagger.load(tmp_path / "model"))).export(tmp_path / "out")
    assert_same_entities(Tagger.load(tmp_path / "out"), pipeline, TEXTS[unit])


@pytest.mark.parametrize("unit", TEXTS)
def test_the_first_release_s_folders_load(unit):
    folder = Path(__file__).parents[2] / "hf" / "saved" / f"v1-{unit}"
    pipeline = transformers.pipeline("ner", model=str(folder), pipeline_class=CRFPipeline)
    assert_same_entities(Tagger.load(folder), pipeline, TEXTS[unit])


def test_training_is_told_to_take_only_its_encoder(tmp_path):
    saved(tmp_path / "model", ["O", "B-PER", "I-PER"])
    with pytest.raises(InputError, match="can use only its encoder"):
        Tagger.train(toy.sentences("en", 20), tmp_path / "out", init_from=tmp_path / "model")


def test_a_folder_that_lacks_a_part_says_which(tmp_path):
    saved(tmp_path, ["O", "B-PER", "I-PER"])
    with pytest.raises(InputError, match="is not a chaincrf model"):
        Tagger.load(tmp_path / "encoder")
    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        Tagger.load(tmp_path)
