"""The spaCy component `chaincrf`."""

from bisect import bisect_right

from spacy.parts_of_speech import IDS
from spacy.tokens import Doc
from spacy.util import filter_spans

from chaincrf.tagger.api import Tagger
from chaincrf.tagger.predict.pipeline import predict
from chaincrf.tagger.predict.predictor import Query
from chaincrf.tagger.text.units import view_words


class Component:
    """A word model tags spaCy's own tokens. A character model tags the raw text: then each token
    takes the tag of the word in which it starts, and an entity grows to whole tokens."""

    def __init__(self, tagger: Tagger) -> None:
        self._tagger = tagger

    def __call__(self, doc: Doc) -> Doc:
        model, tokens = self._tagger._predictor, [token for token in doc if not token.is_space]
        words = tuple((token.idx, token.idx + len(token)) for token in tokens)
        view = view_words(doc.text, words if model.unit == "word" else None, model.unit)
        (found,) = predict(model, [view], Query(model.tasks))
        if found.pos:
            starts = [start for start, _ in found.words or ()]
            for token in tokens:
                token.tag_ = found.pos[max(bisect_right(starts, token.idx) - 1, 0)]
                if token.tag_ in IDS:  # `pos` can hold the universal tags only
                    token.pos_ = token.tag_
        if found.entities is not None:
            spans = [doc.char_span(*x[:3], alignment_mode="expand") for x in found.entities]
            # What an earlier component set or blocked stays, as under spaCy's own recogniser.
            taken = {token.i for token in doc if token.ent_iob_ in ("B", "I")}
            blocked = [doc[i : i + 1] for i in taken if not doc[i].ent_type]
            free = [x for x in spans if x is not None and taken.isdisjoint(range(x.start, x.end))]
            doc.set_ents([*doc.ents, *filter_spans(free)], blocked=blocked)
        return doc
