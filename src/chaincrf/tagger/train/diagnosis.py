"""Signs that a run cannot succeed, told before its time is spent.

A certain sign is an error. A doubt is a note, and is repeated in the run's last line.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from chaincrf.corpus.notices import note, quote_first
from chaincrf.errors import InputError, argument
from chaincrf.tagger.datasets import Dataset, how_to_reread, labels_of
from chaincrf.tagger.evaluate import Evaluation
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.predict.on_torch import predictor_of
from chaincrf.tagger.text.units import fold, view_text
from chaincrf.tagger.train.plan import Plan

_NEARLY_ALL = 0.9
_ENOUGH = 50
"""Tokens or letters, below which a share says little."""

# A model that starts soundly has found something long before these.
_EPOCHS_TO_DOUBT, _EPOCHS_TO_STOP, _STEPS_TO_STOP = 3, 5, 250


def check_dev_data(plan: Plan, *, from_scratch: bool) -> list[str]:
    """Refuse dev data that cannot tell a good epoch from a bad one, and give any lesser doubts.

    A model that does not start `from_scratch` may know scripts that the training text lacks.
    """
    doubts = []
    if not any(
        s.entities for dataset in plan.dev if "ner" in dataset.tasks for s in dataset.corpus
    ):
        for dataset in (dataset for dataset in plan.dev if "ner" in dataset.tasks):
            if plan.tasks == ("ner",) and not dataset.held_out:
                raise InputError(
                    f"The dev file {dataset.name} has no entities, so every epoch would score "
                    f"zero. Give one with entities, or leave out {argument('dev')} to hold out "
                    "some training sentences."
                )
            doubts.append(f"the dev sentences of {dataset.name} have no entities to score")
    for dataset in (dataset for dataset in plan.dev if not dataset.held_out):
        for task in dataset.tasks:
            train = [other for other in plan.train if task in other.tasks]
            # What a model or its teacher knows from elsewhere, the dev data may have too.
            is_alone = from_scratch and not plan.unlabelled
            for fault, certain in _faults(train, dataset, task, plan, is_alone):
                if certain:
                    raise InputError(
                        f"The dev file does not match the training data: {fault}. "
                        f"{''.join(map(_how_read, (*train, dataset)))}{how_to_reread()}"
                    )
                doubts.append(fault)
    doubts = list(dict.fromkeys(doubts))
    for doubt in doubts:
        note(doubt)
    return doubts


def note_other_tokens(plan: Plan) -> None:
    """A word model will meet raw text as the tokeniser cuts it, and not as its files were cut."""
    for dataset in plan.train if plan.unit == "word" else ():
        given = [s for s in dataset.corpus if s.has_words or s.pos is not None]
        sample, missed = given[:: 1 + len(given) // 2000], Counter[str]()
        for sentence in sample:
            ours = set(view_text(sentence.text, "word").offsets or ())
            missed.update(sentence.text[a:b] for a, b in sentence.offsets if (a, b) not in ours)
        if missed:
            share = missed.total() / sum(len(sentence.offsets) for sentence in sample)
            commonest = quote_first([token for token, _ in missed.most_common(5)], 4)
            note(
                f"in raw text, the tokeniser would cut {share:.2%} of these tokens differently, "
                f"such as {commonest}. To keep to the file's rules, cut your text by them and tag "
                f"it with {argument('pretokenized', True)}",
                dataset.name,
            )


def check_dev_scores(records: Sequence[dict[str, Any]], model: Model, plan: Plan) -> None:
    """Stop a run whose dev scores stay at zero. `records` are the log's, one an epoch."""
    long_enough = len(records) >= _EPOCHS_TO_STOP and records[-1]["step"] >= _STEPS_TO_STOP
    if not long_enough or len(at_zero(records)) < len(records[-1]["dev"]):
        return
    sample = [_some_of(dataset) for dataset in plan.train]
    joint = Evaluation(predictor_of(model), sample).scores()["joint"] if sample else 0
    if joint > 0.1:
        cause = (
            f"On training sentences the model scores {100 * joint:.0f}, so the dev data is unlike "
            f"them, or too small. {''.join(map(_how_read, (*plan.train, *plan.dev)))}"
        )
    else:
        cause = "The model has not learnt its training sentences either: look at their labels. "
    raise InputError(
        f"Training stopped: the dev score is still zero after {len(records)} epochs. {cause}"
        f"{how_to_reread()} To train on regardless, start again with {argument('patience', 0)}."
    )


def note_dev_scores(records: Sequence[dict[str, Any]]) -> None:
    if len(records) == _EPOCHS_TO_DOUBT:
        for task in at_zero(records):
            note(f"the {task} dev score is still zero after {len(records)} epochs")


def at_zero(records: Sequence[dict[str, Any]]) -> list[str]:
    """The heads that no epoch has given a dev score."""
    return [t for t in records[-1]["dev"] if not any(any(r["dev"][t].values()) for r in records)]


@dataclass(frozen=True)
class _Shape:
    """What a reader's mistake changes, and a change of topic does not."""

    tokens: int
    token_length: float
    single_characters: float
    single_tokens: float
    """The share of sentences that are one token."""
    spaces: float

    @classmethod
    def of(cls, dataset: Dataset) -> _Shape:
        lengths = Counter(len(token) for s in dataset.corpus for token in s.tokens)
        tokens, text = max(1, lengths.total()), "".join(s.text for s in dataset.corpus)
        return cls(
            tokens,
            sum(length * count for length, count in lengths.items()) / tokens,
            lengths[1] / tokens,
            sum(len(s.tokens) == 1 for s in dataset.corpus) / len(dataset.corpus),
            1 - len("".join(text.split())) / max(1, len(text)),
        )

    def differs(self, other: _Shape, *, tokens_matter: bool) -> str | None:
        """What sets this apart, if anything does. Ask in both directions."""
        if min(self.tokens, other.tokens) < _ENOUGH:
            return None
        if self.single_tokens > _NEARLY_ALL and other.single_tokens < 0.5:
            return "has one token a sentence"
        if tokens_matter and self.single_characters > 0.95 and other.single_characters < 0.75:
            return "has one character a token"
        much_longer = self.token_length > 3 * other.token_length
        if tokens_matter and much_longer and other.single_characters < 0.95:
            return f"has tokens of {self.token_length:.0f} characters on average"
        if self.spaces > 0.25 and other.spaces < 0.05:
            return "has spaces between its characters or words"
        return None


def _faults(
    train: Sequence[Dataset], dev: Dataset, task: str, plan: Plan, from_scratch: bool
) -> Iterator[tuple[str, bool]]:
    """Each way in which `dev` is unlike every training file, and whether it is certainly fatal."""
    known = {label for dataset in train for s in dataset.corpus for label in labels_of(s, task)}
    known, unit = known.union(plan.inherited.get(task, ())), plan.unit
    labels = Counter(label for s in dev.corpus for label in labels_of(s, task))
    if lacking := sorted(labels.keys() - known):
        if _unseen(labels, known) > _NEARLY_ALL:
            theirs, ours = quote_first(lacking, 5), quote_first(sorted(known), 5)
            yield f"{dev.name} has the {task} labels {theirs}, and training has {ours}", True
        note(f"the dev data has {task} labels that the training data lacks: {', '.join(lacking)}")

    shape, matter = _Shape.of(dev), unit == "word" or task != "ner"
    contrasts = [
        (shape.differs(other, tokens_matter=matter), other.differs(shape, tokens_matter=matter))
        for other in map(_Shape.of, train)
    ]
    if contrasts and all(map(any, contrasts)):
        one, other = (dev, train[0]) if contrasts[0][0] else (train[0], dev)
        what = contrasts[0][0] or contrasts[0][1]
        yield f"{one.name} {what}, unlike {other.name}", from_scratch

    for kind in ("letters", "words")[: 1 + (unit == "word")] if from_scratch else ():
        seen, units = _count(train, kind), _count([dev], kind)
        if units.total() >= _ENOUGH and (share := _unseen(units, seen)) > _NEARLY_ALL:
            commonest = quote_first(
                [text for text, _ in units.most_common() if text not in seen], 3
            )
            # Spelling can still tell of new words, and a few sentences show few of any script.
            certain = kind == "letters" and seen.total() >= 20 * _ENOUGH
            fault = f"{share:.0%} of the {kind} of {dev.name} are not in the training text"
            yield f"{fault}, such as {commonest}", certain
            break


def _count(datasets: Sequence[Dataset], kind: str) -> Counter[str]:
    """Digits and punctuation are left out, since any two texts share them."""
    tokens = [token for dataset in datasets for s in dataset.corpus for token in s.tokens]
    text = fold(" ".join(tokens)).lower()
    counts = Counter(text if kind == "letters" else text.split())
    return Counter({unit: n for unit, n in counts.items() if any(map(str.isalpha, unit))})


def _unseen(counts: Counter[str], seen: Collection[str]) -> float:
    return sum(n for item, n in counts.items() if item not in seen) / counts.total()


def _some_of(dataset: Dataset) -> Dataset:
    sentences = dataset.corpus[:: 1 + len(dataset.corpus) // 200]
    return replace(dataset, corpus=replace(dataset.corpus, sentences=sentences))


def _how_read(dataset: Dataset) -> str:
    corpus = dataset.corpus
    if not corpus.format or dataset.held_out:
        return ""
    return f"{dataset.name} was read as {corpus.format}, in {corpus.encoding}. "
