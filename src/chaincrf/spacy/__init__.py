"""The factory of the spaCy component `chaincrf`.

spaCy imports this file whenever any pipeline is made, so it imports nothing but spaCy.
"""

from typing import TYPE_CHECKING

from spacy.language import Language

if TYPE_CHECKING:
    from chaincrf.spacy.component import Component


@Language.factory(
    "chaincrf",
    default_config={"device": None, "segment": False},
    assigns=["doc.ents", "token.tag", "token.pos"],
    default_score_weights={"ents_f": 1.0, "ents_p": 0.0, "ents_r": 0.0, "tag_acc": 1.0},
)
def make_component(
    nlp: Language, name: str, model: str, device: str | None, segment: bool
) -> "Component":
    from chaincrf.spacy.component import Component

    return Component(model, name, device, segment=segment)
