"""The sentences that a run trains on, each with the heads and types that it has labels for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from chaincrf.corpus import Notice, Sentence
from chaincrf.corpus.notices import note
from chaincrf.corpus.sentence import in_order
from chaincrf.tagger.datasets import Dataset, has_labels
from chaincrf.tagger.network.heads import entity_spans
from chaincrf.tagger.predict.predictor import Array
from chaincrf.tagger.text.composing import compose_sentence
from chaincrf.tagger.text.nesting import Nesting
from chaincrf.tagger.text.units import View
from chaincrf.tagger.train.plan import Plan

_MOST_COPIES = 20
"""The most earlier copies to try merging a sentence with, since a file may have thousands."""

Emissions = dict[str, Array]
"""For one text, each head's emissions (L, outputs), in float16."""


@dataclass(frozen=True, slots=True)
class Example:
    file: str
    sentence: Sentence
    view: View
    tasks: tuple[str, ...]
    types: tuple[str, ...] | None = None
    """The entity types that it was labelled for, if not all."""
    is_labelled: bool = True
    emissions: Emissions = field(default_factory=dict)
    """The teacher's emissions, for the heads whose labels are missing or partial."""


def gather_examples(plan: Plan) -> list[Example]:
    """The labelled sentences, then the raw ones. A note tells of any that cannot be used whole."""
    labelled = [example for x in plan.train for example in _gather(x, plan)]
    return _united(labelled, plan.nesting) + [
        Example(dataset.name, s, plan.view(s), dataset.tasks, is_labelled=False)
        for dataset in plan.unlabelled
        for s in dataset.corpus
    ]


def _united(examples: Sequence[Example], nesting: Nesting) -> list[Example]:
    """Merge copies of a sentence that were labelled for different types, unless they conflict.

    Apart, they would make each of its rare features seem common enough to rely on.
    """
    united: list[Example] = []
    places: dict[object, list[int]] = {}
    for example in examples:
        same = []
        if example.types and "ner" in example.tasks:
            same = places.setdefault((replace(example.sentence, entities=()), example.tasks), [])
        for at in same[-_MOST_COPIES:]:
            if both := _union(united[at], example, nesting):
                united[at] = both
                break
        else:
            same.append(len(united))
            united.append(example)
    return united


def _union(a: Example, b: Example, nesting: Nesting) -> Example | None:
    types = (*(a.types or ()), *(b.types or ()))
    entities = in_order(e for x in (a, b) for e in x.sentence.entities or ())
    if len({*types}) < len(types) or len(nesting.select(entities)) < len(entities):
        return None
    return replace(a, sentence=replace(a.sentence, entities=entities), types=types)


def _gather(dataset: Dataset, plan: Plan) -> list[Example]:
    examples, skipped, moved, nested = [], [], [], []
    for whole in dataset.corpus:
        sentence, _ = compose_sentence(plan.nesting.learnable(whole), plan.rules.form)
        view = plan.view(sentence)
        tasks = tuple(task for task in dataset.tasks if has_labels(sentence, task, plan.unit))
        if not tasks or not view.units:
            skipped.append(sentence.line)
            continue
        examples.append(Example(dataset.name, sentence, view, tasks, dataset.types))
        if "ner" in tasks and sentence.entities:
            layers = (plan.nesting.layer(sentence, n) for n in range(plan.nesting.layers))
            kept = {view.locate(a, b) for x in layers for a, b, _ in entity_spans(x, view)}
            moved += [sentence.line for e in sentence.entities if (e.start, e.stop) not in kept]
            nested += [sentence.line] * (len(whole.entities or ()) - len(sentence.entities))
    for message, lines in (
        ("sentences with no text or no labels for these heads are not trained on", skipped),
        ("entities that cut a token or have white space at an end are trained as whole", moved),
        ("entities that cross another, or nest deeper than most, are not trained on", nested),
    ):
        if lines:
            note(Notice("training", message, len(lines), tuple(lines[:5])), dataset.name)
    return examples
