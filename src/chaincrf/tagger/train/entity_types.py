"""Which entity types each file was labelled for."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from chaincrf.corpus.notices import note, quote_first
from chaincrf.tagger.datasets import Dataset

# A file that lacks a type gets a note if another file's rate predicts this many entities of it.
_EXPECTED = 5


def settle_types(
    train: Sequence[Dataset], dev: Sequence[Dataset], inherited: Collection[str], source: str
) -> tuple[list[Dataset], list[Dataset]]:
    """The datasets with their `types` set, where they were not labelled for every type.

    `inherited` are the types of the model `source`. If no training file has one of those, the files
    count as not labelled for it: a token that they tag O may still be of that type.
    """
    counts = {id(x): x.count_types() for x in (*train, *dev) if "ner" in x.tasks}
    found = {type_ for x in train for type_ in counts.get(id(x), ())}
    for dataset in (*train, *dev):
        dataset.check_types({*found, *inherited})
    for dataset in (dataset for dataset in train if dataset.types):
        if others := sorted(counts[id(dataset)].keys() - set(dataset.types or ())):
            note(
                f"it has entities of types that it is not named for: {quote_first(others, 8)}. "
                "They are trained on, and it is taken that there may be more",
                dataset.name,
            )
    labelled = found.union(*(dataset.types or () for dataset in train))
    kept = [type_ for type_ in inherited if type_ not in labelled]
    if kept and found:
        note(
            f"no training file has {quote_first(kept, 8)}, so {source} labels the files for "
            "those. If they were looked for and there are none, name them after the file, as in "
            f"FILE:ner={'+'.join(sorted({*found, *kept}))}"
        )

    def settled(dataset: Dataset) -> Dataset:
        if dataset.types is not None or "ner" not in dataset.tasks:
            return dataset
        own = counts[id(dataset)]
        if own:
            _note_missing(dataset, own, [(x, counts[id(x)]) for x in train if id(x) in counts])
        return replace(dataset, types=tuple(sorted({*labelled, *own}))) if kept else dataset

    return [*map(settled, train)], [*map(settled, dev)]


def _size(dataset: Dataset) -> int:
    return sum(len(s.text) for s in dataset.corpus if s.entities is not None)


def _note_missing(
    dataset: Dataset, own: Collection[str], others: Sequence[tuple[Dataset, Counter[str]]]
) -> None:
    for other, counts in others:
        lacking = {type_: count for type_, count in counts.items() if type_ not in own}
        ratio = _size(dataset) / max(1, _size(other)) if lacking else 0
        if missed := sorted(type_ for type_, n in lacking.items() if n * ratio >= _EXPECTED):
            note(
                f"it has no {quote_first(missed, 8)}, unlike {other.name}, and is taken to say "
                "that its text has none. If they were not labelled in it, write "
                f"{dataset.name}:ner={'+'.join(sorted(own))}",
                dataset.name,
            )
            return
