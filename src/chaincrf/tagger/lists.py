"""A tagger's term lists: checks that they suit its model, compiles them, and stores them."""

from typing import Any

import numpy as np

from chaincrf.corpus.notices import note, quote_first
from chaincrf.errors import InputError, argument
from chaincrf.tagger.predict.predictor import Predictor, Query
from chaincrf.tagger.terms.dictionary import Dictionary
from chaincrf.tagger.terms.entity_list import EntityList
from chaincrf.tagger.terms.lexicon import UNTYPED, Lexicon
from chaincrf.tagger.terms.sources import Terms, WordList, read_dictionary


def require_task(option: str, task: str, tasks: tuple[str, ...]) -> None:
    if task not in tasks:
        raise InputError(
            f"{argument(option)} is for the task {task}, and the tasks are {', '.join(tasks)}."
        )


def dictionary_for(model: Predictor, source: WordList) -> Dictionary:
    require_task("dictionary", "cws", model.tasks)
    return _compiled(read_dictionary(source, model.labels.get("pos", ())), model)


def _compiled(words: Terms, model: Predictor) -> Dictionary:
    lexicon = model.features.lexicon if model.features else None
    return Dictionary(words, model.labels.get("pos", ()), model.rules, lexicon)


def entity_list_for(model: Predictor, source: WordList) -> EntityList:
    require_task("entities", "ner", model.tasks)
    return EntityList.read(source, model.unit, model.rules, model.labels["ner"])


def with_lexicon(model: Predictor, source: WordList) -> Predictor:
    """A copy of the model and its lists, with another lexicon in place of its own."""
    if not (own := model.features and model.features.lexicon):
        raise InputError(
            f"This model was trained without {argument('lexicon')}, so it has not learnt to weigh "
            f"one. {argument('entities')} and {argument('dictionary')} need no training."
        )
    lexicon = Lexicon.read(source, model.unit, model.rules, model.labels.get("ner", ()), own)
    if new := lexicon.types[len(own.types) :]:
        lexicon.kinds[lexicon.kinds > UNTYPED + len(own.types)] = UNTYPED
        note(f"types that the model has not learnt count as no type: {quote_first(new, 5)}")
    if not own.has_untyped and lexicon.has_untyped:
        note("terms with no type count for little, since all that the model was trained on had one")
    other = model.with_lexicon(lexicon)
    held = model.query.dictionary  # Its bonuses depend on the lexicon.
    other.query = model.query._replace(dictionary=held and _compiled(held.terms, other))
    return other


def to_json(query: Query) -> dict[str, Any]:
    """The query's dictionary and entity list. The result is empty if it has neither."""
    stored: dict[str, Any] = {"force_dictionary": True} if query.force_dictionary else {}
    for name, held in (("dictionary", query.dictionary), ("entities", query.entities)):
        if held:
            terms = held.terms
            stored[name] = {"text": terms.text, "tags": terms.tags, "tag_of": terms.tag_of.tolist()}
    return stored


def from_json(stored: dict[str, Any], model: Predictor) -> Query:
    """The model's query, with the lists that `to_json` gave."""

    def terms(name: str) -> Terms:
        text, tags, tag_of = (stored[name][key] for key in ("text", "tags", "tag_of"))
        return Terms(text, tags, np.array(tag_of, np.int32), np.zeros(len(tag_of), np.int32), name)

    dictionary = entities = None
    if "dictionary" in stored:
        dictionary = _compiled(terms("dictionary"), model)
    if "entities" in stored:
        entities = EntityList(terms("entities"), model.unit, model.rules)
    return model.query.with_lists(dictionary, entities, force="force_dictionary" in stored)
