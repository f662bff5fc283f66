"""The component is found through its entry point: nothing here imports it."""

import pickle
import shutil
import subprocess
import sys

import pytest
import spacy
import srsly
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import ignore_error

from chaincrf.errors import InputError
from tests import pages
from tests.tagger import toy


@pytest.fixture
def pipeline(tmp_path_factory):
    def make(language, tokenizer=None, **config):
        nlp = spacy.blank(tokenizer or language)
        folder = toy.model_folder(tmp_path_factory, language)
        nlp.add_pipe("chaincrf", config={"model": str(folder), **config})
        return nlp

    return make


def entities(doc):
    return [(entity.text, entity.label_) for entity in doc.ents]


def test_other_pipelines_work_where_our_dependencies_are_missing():
    code = """
import sys
sys.modules.update(dict.fromkeys(["chardet", "filelock", "regex", "safetensors", "torch"]))
import spacy
assert spacy.blank("en").has_factory("chaincrf")
print(*(name for name in sys.modules if name.startswith("chaincrf.")))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) <= {"chaincrf._moved", "chaincrf.spacy"}


def test_a_word_model_tags_spacys_tokens_also_after_saving(pipeline, tmp_path):
    pipeline("en").to_disk(tmp_path)
    doc, empty = spacy.load(tmp_path).pipe(["Ada Lovelace visits Paris.\n\nGrace sees Oslo.", ""])
    assert [entity.text for entity in doc.ents] == ["Ada Lovelace", "Paris", "Grace", "Oslo"]
    assert [token.pos_ for token in doc[:5]] == ["PROPN", "PROPN", "VERB", "PROPN", "PUNCT"]
    assert (doc[2].tag_, doc[5].tag_, empty.ents) == ("VERB", "", ())


def test_a_character_model_tags_the_raw_text(pipeline):
    doc = pipeline("zh")("李华喜欢北京。")
    assert [(entity.text, entity.label_) for entity in doc.ents] == [
        ("李华", "PER"),
        ("北京", "LOC"),
    ]
    assert [token.pos_ for token in doc] == [*["PROPN"] * 2, *["VERB"] * 2, *["PROPN"] * 2, "PUNCT"]


def test_an_earlier_components_entities_stay(pipeline):
    nlp = pipeline("en")
    nlp.add_pipe("entity_ruler", first=True).add_patterns([{"label": "CITY", "pattern": "York"}])
    doc = nlp("Grace visits New York.")
    assert [entity.label_ for entity in doc.ents] == ["PER", "CITY"]
    assert [span.text for span in doc.spans["chaincrf"]] == ["Grace", "New York"]


def test_ents_has_the_outermost_entities_and_spans_has_all(tmp_path_factory):
    nlp, folder = spacy.blank("en"), toy.model_folder(tmp_path_factory, "en", toy.nested)
    nlp.add_pipe("chaincrf", config={"model": str(folder)})
    doc = nlp("New York library likes Grace friend.")
    assert entities(doc) == [("New York library", "ORG"), ("Grace", "PER")]
    assert [x.text for x in doc.spans["chaincrf"]] == ["New York library", "New York", "Grace"]


def test_blocked_tokens_get_no_entity(pipeline):
    nlp = pipeline("en")
    doc = nlp.make_doc("Grace sees Oslo.")
    doc.set_ents([], blocked=[doc[:1]], default="unmodified")
    assert [entity.text for entity in nlp(doc).ents] == ["Oslo"]
    assert [token.ent_iob_ for token in doc] == ["B", "O", "B", "O"]


def test_it_has_labels_before_and_after_the_model_is_loaded(pipeline):
    nlp = pipeline("en")
    labels = ["LOC", "PER", "NOUN", "NUM", "PROPN", "PUNCT", "VERB"]
    assert nlp.pipe_labels["chaincrf"] == labels
    nlp("Oslo")
    assert nlp.meta["labels"]["chaincrf"] == labels


def test_evaluate_scores_entities_and_tags(pipeline):
    nlp = pipeline("en")
    tags = ["PROPN", "NOUN", "PROPN", "PUNCT"]
    gold = {"entities": [(0, 5, "PER"), (11, 15, "PER")], "tags": tags, "pos": tags}
    scores = nlp.evaluate([Example.from_dict(nlp.make_doc("Grace sees Oslo."), gold)])
    assert [scores[key] for key in ("ents_f", "tag_acc", "pos_acc")] == pytest.approx(
        [0.5, 0.75, 0.75]
    )


@pytest.mark.parametrize(
    ("language", "words", "name"),
    [
        ("en", ["Grace", "visits", "New", "York", "."], "New York"),
        ("zh", [*"李华去北京。"], "北京"),
    ],
)
def test_no_entity_crosses_a_preset_sentence_start(pipeline, language, words, name):
    nlp, spaces = pipeline(language), [language == "en"] * len(words)
    assert nlp(Doc(nlp.vocab, words, spaces)).ents[-1].text == name
    starts = [n in (0, len(words) - 2) for n in range(len(words))]
    doc = nlp(Doc(nlp.vocab, words, spaces, sent_starts=starts))
    assert [token.is_sent_start for token in doc] == starts
    assert doc.ents and all(len(list(entity.sents)) == 1 for entity in doc.ents)


def test_pipe_tags_in_batches_and_as_single_calls_do(pipeline, monkeypatch):
    nlp = pipeline("en")
    nlp.add_pipe("sentencizer", first=True)
    made = [sentence.text for sentence in toy.sentences("en", 10)]
    texts = ["", " \n ", *(f" {a}\n\n{b}" for a, b in zip(made[:5], made[5:], strict=True))]
    alone = [nlp(text).to_json() for text in texts]
    assert entities(nlp("Grace sees Oslo.  Edsger likes Paris."))[2:] == [
        ("Edsger", "PER"),
        ("Paris", "LOC"),
    ]
    component, sizes = sys.modules["chaincrf.spacy.component"], []

    def counted(model, views, query, predict=component.predict):
        sizes.append(len(views))
        return predict(model, views, query)

    monkeypatch.setattr(component, "predict", counted)
    assert [doc.to_json() for doc in nlp.pipe(texts, batch_size=4)] == alone
    assert len(sizes) == 2


def test_pipe_follows_the_pipelines_error_handler(pipeline):
    nlp = pipeline("en", segment=True)
    with pytest.raises(InputError, match="`segment` needs a model with the task cws"):
        list(nlp.pipe(["Oslo"]))
    nlp.set_error_handler(ignore_error)
    assert list(nlp.pipe(["Oslo"])) == []


@pytest.mark.parametrize("tokenizer", ["zh", "xx"])
def test_segment_gives_the_pipeline_its_words(pipeline, tokenizer):
    nlp = pipeline("zh", tokenizer, segment=True)
    nlp.add_pipe("sentencizer", first=True)
    text = "李华喜欢北京。 朋友访问王小明。\n"
    ((doc, context),) = nlp.pipe([(text, 7)], as_tuples=True)
    assert (doc.text, context) == (text, 7)
    assert "/".join(x.text for x in doc) == "李华/喜欢/北京/。/朋友/访问/王小明/。/\n"
    assert entities(doc) == [("李华", "PER"), ("北京", "LOC"), ("王小明", "PER")]
    assert [token.pos_ for token in doc[:4]] == ["PROPN", "VERB", "PROPN", "PUNCT"]
    assert [sentence[0].text for sentence in doc.sents][:2] == ["李华", "朋友"]


def test_segment_handles_a_long_text(pipeline):
    doc = pipeline("zh", segment=True)("李华喜欢北京。" * 1100)
    assert [token.text for token in doc] == ["李华", "喜欢", "北京", "。"] * 1100


def test_segment_keeps_an_earlier_entity_that_lies_inside_a_word(pipeline):
    nlp = pipeline("zh", segment=True)
    nlp.add_pipe("entity_ruler", first=True).add_patterns([{"label": "X", "pattern": "小明"}])
    doc = nlp("王小明去北京。")
    assert [token.text for token in doc] == ["王", "小明", "去", "北京", "。"]
    assert entities(doc) == [("小明", "X"), ("北京", "LOC")]


def test_a_saved_pipeline_needs_no_other_folder(tmp_path_factory, tmp_path):
    folder = shutil.copytree(toy.model_folder(tmp_path_factory, "zh"), tmp_path / "model")
    nlp = spacy.blank("zh")
    nlp.add_pipe("chaincrf", config={"model": str(folder), "segment": True})
    pickled = pickle.dumps(nlp)
    nlp.to_disk(tmp_path / "pipeline")
    shutil.rmtree(folder)
    saved = (tmp_path / "pipeline").glob("chaincrf/*.*")
    assert len({path.stat().st_mode for path in saved}) == 1
    loaded = spacy.load(tmp_path / "pipeline")
    loaded.to_disk(tmp_path / "pipeline")
    from_bytes = type(nlp).from_config(nlp.config).from_bytes(loaded.to_bytes())
    expected = nlp("李华喜欢北京。").to_json()
    for copy in (loaded, spacy.load(tmp_path / "pipeline"), from_bytes, pickle.loads(pickled)):
        assert copy("李华喜欢北京。").to_json() == expected
        assert copy.pipe_labels == nlp.pipe_labels


def test_saved_bytes_cannot_name_a_file_outside_the_model(pipeline, tmp_path):
    data = srsly.msgpack_dumps({str(tmp_path / "outside"): b""})
    with pytest.raises(InputError, match="outside its model"):
        pipeline("en").get_pipe("chaincrf").from_bytes(data)
    assert not (tmp_path / "outside").exists()


def test_a_missing_folder_is_named(tmp_path):
    nlp = spacy.blank("en")
    nlp.add_pipe("chaincrf", config={"model": str(tmp_path / "absent")})
    with pytest.raises(InputError, match="absent is not a chaincrf model"):
        nlp("Oslo")


def test_the_manuals_examples_run(tmp_path_factory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for language, name in (("en", "model"), ("zh", "zh-model")):
        shutil.copytree(toy.model_folder(tmp_path_factory, language), name)
    pages.run("docs/spacy.md")
    assert capsys.readouterr().out == "(Ada Lovelace, Paris)\n['李华', '喜欢', '北京', '。']\n"


def test_a_taggers_term_lists_are_used_and_saved(pipeline, tmp_path):
    nlp = pipeline("zh", segment=True)
    component = nlp.get_pipe("chaincrf")
    component.tagger = component.tagger.with_terms(dictionary=["喜欢书"], entities={"朋友": "KIN"})
    nlp.to_disk(tmp_path)
    from_bytes = pipeline("zh", segment=True).from_bytes(nlp.to_bytes())
    for each in (nlp, spacy.load(tmp_path), from_bytes):
        doc = each("朋友喜欢书")
        assert ([x.text for x in doc], entities(doc)) == (["朋友", "喜欢书"], [("朋友", "KIN")])
