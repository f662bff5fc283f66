"""The state of a pickled `Tagger`: the files of its model folder, its term lists and its device."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from chaincrf._moved import write_old_tagger
from chaincrf.errors import InputError
from chaincrf.tagger.predict.predictor import Predictor, Query
from chaincrf.tagger.terms.dictionary import Dictionary
from chaincrf.tagger.terms.entity_list import EntityList
from chaincrf.tagger.terms.sources import Terms

_LISTS = "terms.json"


def pack(predictor: Predictor) -> dict[str, Any]:
    """The model is written again from memory, as its own folder may have changed or gone."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_with_lists(predictor, folder)
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {"files": files, "device": predictor.device}


@contextmanager
def unpacked(state: dict[str, Any]) -> Iterator[tuple[Path, str]]:
    """Yield a temporary folder that holds the pickled model, and the model's device."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        if "_model" in state:
            yield folder, write_old_tagger(state["_model"], folder)
            return
        for file, contents in state["files"].items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(contents)
        yield folder, state["device"]


def write_with_lists(predictor: Predictor, folder: Path) -> None:
    """Write a model folder, and in it the dictionary and the entity list of `with_terms`."""
    predictor.write(folder)
    query = predictor.query
    stored: dict[str, Any] = {"force_dictionary": query.force_dictionary}
    for name, held in (("dictionary", query.dictionary), ("entities", query.entities)):
        if held:
            terms = held.terms
            stored[name] = {"text": terms.text, "tags": terms.tags, "tag_of": terms.tag_of.tolist()}
    (folder / _LISTS).write_text(json.dumps(stored), encoding="ascii")


def read_lists(predictor: Predictor, folder: Path) -> None:
    """Give a predictor any lists that `write_with_lists` left in its folder."""
    if not (path := folder / _LISTS).exists():
        return

    def terms(name: str) -> Terms:
        text, tags, tag_of = (stored[name][key] for key in ("text", "tags", "tag_of"))
        return Terms(text, tags, np.array(tag_of, np.int32), np.zeros(len(tag_of), np.int32), name)

    dictionary = entities = None
    try:
        stored = json.loads(path.read_bytes())
        if "dictionary" in stored:
            dictionary = Dictionary(
                terms("dictionary"), predictor.labels.get("pos", ()), predictor.rules
            )
        if "entities" in stored:
            entities = EntityList(terms("entities"), predictor.unit, predictor.rules)
        is_forced = stored["force_dictionary"]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Save the tagger again.") from error
    predictor.query = Query(
        predictor.tasks, dictionary=dictionary, entities=entities, force_dictionary=is_forced
    )
