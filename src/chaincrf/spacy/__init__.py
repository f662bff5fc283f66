"""The factory of the spaCy component `chaincrf`.

spaCy imports this file whenever any pipeline is made, so it imports nothing but spaCy.
"""

from typing import TYPE_CHECKING

from spacy.language import Language

if TYPE_CHECKING:
    from chaincrf.spacy.component import Component


@Language.factory(
    "chaincrf", default_config={"device": None}, assigns=["doc.ents", "token.tag", "token.pos"]
)
def make_component(nlp: Language, name: str, model: str, device: str | None) -> "Component":
    from chaincrf.spacy.component import Component
    from chaincrf.tagger import Tagger

    return Component(Tagger.load(model, device=device))
