"""Makes the corpus's and the teacher's entities more regular. The model card lists the rules."""

from collections import Counter
from collections.abc import Iterator, Sequence

from chaincrf.corpus import Entity, Sentence

_DIVISIONS = tuple("省市县区镇乡村州")
_LEAST_TIMES, _LEAST_SHARE = 3, 0.4


class EntityRules:
    def __init__(self, sentences: Sequence[Sentence]) -> None:
        """Find the words that are mostly names, wherever they stand outside a longer name."""
        named, plain = Counter[tuple[str, str]](), Counter[str]()
        for sentence in sentences:
            named.update((sentence.text[e.start : e.stop], e.type) for e in sentence.entities)
            plain.update(sentence.text[a:b] for a, b in outside_entities(sentence))
        self._names = {
            word: type_
            for (word, type_), times in reversed(named.most_common())
            if len(word) > 1 and times >= max(_LEAST_TIMES, _LEAST_SHARE * (times + plain[word]))
        }

    def apply(self, sentence: Sentence) -> list[Entity]:
        found = [x for entity in sentence.entities for x in self._places_in(entity, sentence)]
        for start, stop in outside_entities(sentence):
            if type_ := self._names.get(sentence.text[start:stop]):
                found.append(Entity(start, stop, type_))
        return sorted(found)

    def _places_in(self, entity: Entity, sentence: Sentence) -> list[Entity]:
        """Each place of a chain such as 青海省曲麻莱县, or else the entity as it is."""
        text, places, start = sentence.text, [], entity.start
        stops = [b for _, b in sentence.offsets if entity.start < b <= entity.stop]
        for stop in stops:
            name = text[start:stop]
            is_place = self._names.get(name) == "LOC" or (
                len(name) > 2 and name.endswith(_DIVISIONS)
            )
            if is_place and (stop == entity.stop or not text.startswith(_DIVISIONS, stop)):
                places.append(Entity(start, stop, "LOC"))
                start = stop
        return places if entity.type == "LOC" and start == entity.stop else [entity]


def outside_entities(sentence: Sentence) -> Iterator[tuple[int, int]]:
    for start, stop in sentence.offsets:
        if not any(e.start < stop and start < e.stop for e in sentence.entities):
            yield start, stop
