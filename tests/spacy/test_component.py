"""The component is found through its entry point: nothing here imports it."""

import pytest
import spacy

from tests.tagger import toy


@pytest.fixture
def pipeline(tmp_path_factory):
    def make(language):
        nlp = spacy.blank(language)
        folder = toy.model_folder(tmp_path_factory, language)
        nlp.add_pipe("chaincrf", config={"model": str(folder)})
        return nlp

    return make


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
    assert [entity.label_ for entity in nlp("Grace visits New York.").ents] == ["PER", "CITY"]


def test_blocked_tokens_get_no_entity(pipeline):
    nlp = pipeline("en")
    doc = nlp.make_doc("Grace sees Oslo.")
    doc.set_ents([], blocked=[doc[:1]], default="unmodified")
    assert [entity.text for entity in nlp(doc).ents] == ["Oslo"]
    assert [token.ent_iob_ for token in doc] == ["B", "O", "B", "O"]
