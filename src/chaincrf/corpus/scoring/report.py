"""The figures of the HTML report on a model's mistakes. `templates/report.html` lays them out."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from chaincrf.corpus.scoring.scores import Item, Scores, items, scored_in, scored_items
from chaincrf.corpus.sentence import Sentence, has_layer
from chaincrf.corpus.tasks import TASKS
from chaincrf.corpus.writers.page import template
from chaincrf.tags.schemes import TagSet

Transitions = tuple[Sequence[str], Sequence[Sequence[float]]]
_Pairs = Sequence[tuple[Sentence, Sentence]]
_Cell = tuple[float | None, float]  # a value, or None if forbidden, and a shade from -1 to 1

_BMES = TagSet(["B", "M", "E", "S"], "BMES")
_LARGEST_GRID = 100  # labels; a page grows with the square of their number


class _Grid(NamedTuple):
    """A square table of shaded cells."""

    labels: list[str]
    rows: list[list[_Cell]]
    left_out: int  # labels that did not fit


class _Mistake(NamedTuple):
    confidence: float | None
    line: int
    text: str
    start: int
    stop: int
    label: str
    other_side: str


def render_report(
    gold: Sequence[Sentence],
    predicted: Sequence[Sentence],
    scores: Scores,
    *,
    transitions: Mapping[str, Transitions],
    title: str,
    token_scores: Mapping[str, Sequence[Sequence[float]]] | None = None,
) -> str:
    """One self-contained page, with a section for each task in `scores`.

    `transitions[task]` is the labels and their matrix, [from][to], with -inf where one is
    forbidden. Mistakes are ranked by `Entity.score`, or by `token_scores[task][sentence][token]`.
    """
    sections = []
    for task in (task for task in TASKS if task in scores):
        kept = [index for index, sentence in enumerate(gold) if has_layer(sentence, task)]
        pairs = [(gold[i], predicted[i]) for i in kept]
        confidences = (token_scores or {}).get(task)
        mistakes: list[_Mistake] = []
        for i in kept:
            own = confidences[i] if confidences else None
            mistakes += _mistakes(gold[i], predicted[i], task, scored_in(gold[i], task), own)
        mistakes.sort(key=lambda x: -(x.confidence or 0))
        moves = _transitions(*transitions[task], scores[task]) if task in transitions else None
        missed = _missed_entities(pairs) if task == "ner" else []
        sections.append((task, scores[task], _confusion(pairs, task), moves, mistakes, missed))
    return str(template("report.html").render(title=title, sentences=len(gold), sections=sections))


def _label_pairs(
    gold: Sentence, predicted: Sentence, task: str
) -> Iterator[tuple[str | None, str | None]]:
    """The gold and the predicted label at each span, or for words each character's BMES tags."""
    truth, guess = scored_items(gold, predicted, task)
    if task == "cws":
        tags = list(zip_longest(_word_tags(gold), _word_tags(predicted)))
        yield from (pair for start, stop, _ in truth for pair in tags[start:stop])
        return
    right = set(truth) & set(guess)
    yield from ((label, label) for _, _, label in right)
    wrong: dict[tuple[int, int], tuple[list[str], list[str]]] = {}
    for side, found in enumerate((truth, guess)):
        for start, stop, label in sorted(set(found) - right):
            wrong.setdefault((start, stop), ([], []))[side].append(label)
    for labels in wrong.values():
        yield from zip_longest(*labels)


def _word_tags(sentence: Sentence) -> list[str]:
    words = [word for word in items(sentence, "cws") if word[0] < word[1]]
    return _BMES.tags(words, words[-1][1] if words else 0)


def _confusion(pairs: _Pairs, task: str) -> _Grid:
    """The confusion matrix of the labels with the most mistakes."""
    counts = Counter(labels for pair in pairs for labels in _label_pairs(*pair, task))
    seen = {label for pair in counts for label in pair}
    errors = Counter(x for pair in counts.elements() for x in pair if x and pair[0] != pair[1])
    ranked = sorted((x for x in seen if x is not None), key=lambda x: (-errors[x], x))
    labels: list[str | None] = [*("BMES" if task == "cws" else sorted(ranked[:_LARGEST_GRID]))]
    if None in seen:
        labels.append(None)
    rows: list[list[_Cell]] = []
    for label in labels:
        row = {guess: counts[label, guess] for guess in labels}
        total = sum(row.values()) or 1
        rows.append([(n, math.sqrt(n / total) * (1 if x == label else -1)) for x, n in row.items()])
    names = ["(none)" if label is None else label for label in labels]
    return _Grid(names, rows, len(ranked[_LARGEST_GRID:]))


def _transitions(
    labels: Sequence[str], matrix: Sequence[Sequence[float]], scores: Scores
) -> tuple[_Grid, float, float]:
    """The scores among the commonest tags, their mean, and their largest distance from it."""
    counts = {name: rates["gold"] for name, rates in scores.get("types", {}).items()}
    rarity = [(tag != "O", -counts.get(tag, counts.get(tag[2:], 0)), tag[2:]) for tag in labels]
    kept = sorted(sorted(range(len(labels)), key=rarity.__getitem__)[:_LARGEST_GRID])
    matrix = [[matrix[i][j] for j in kept] for i in kept]
    # Adding one number to all of them would change no probability, so 0 is no natural middle.
    allowed = [x for row in matrix for x in row if math.isfinite(x)] or [0.0]
    mean = sum(allowed) / len(allowed)
    spread = max(abs(x - mean) for x in allowed)
    rows: list[list[_Cell]] = [
        [(x, (x - mean) / (spread or 1)) if math.isfinite(x) else (None, 0.0) for x in row]
        for row in matrix
    ]
    return _Grid([labels[i] for i in kept], rows, len(labels) - len(kept)), mean, spread


def _mistakes(
    gold: Sentence,
    predicted: Sentence,
    task: str,
    is_scored: Callable[[Item], bool],
    confidences: Sequence[float] | None,
) -> Iterator[_Mistake]:
    """Each predicted item that is wrong, with the gold items that lie under it.

    With the two sentences swapped, this gives the gold items that were missed.
    """
    truth = items(gold, task)
    right = set(truth)
    entities = predicted.entities or ()
    places = [entity[:2] for entity in entities] if task == "ner" else predicted.offsets
    gold_places = [entity[:2] for entity in gold.entities or ()] if task == "ner" else gold.offsets
    first = 0
    for index, item in enumerate(items(predicted, task)):
        if item in right or item[0] == item[1] or not is_scored(item):
            continue
        while first < len(truth) and truth[first][1] <= item[0]:
            first += 1
        under = []
        for k in range(first, len(truth)):
            if truth[k][0] >= item[1]:
                break
            if truth[k][1] > item[0]:
                text = gold.text[slice(*gold_places[k])]
                under.append(text if task == "cws" else f"{text}/{truth[k][2]}")
        confidence = (
            entities[index].score if task == "ner" else confidences[index] if confidences else None
        )
        yield _Mistake(
            confidence, gold.line, predicted.text, *places[index], item[2], " | ".join(under)
        )


def _missed_entities(pairs: _Pairs) -> list[list[_Mistake]]:
    """The missed entities, grouped by text and type, with the largest group first."""
    groups: dict[tuple[str, str], list[_Mistake]] = {}
    for gold, predicted in pairs:
        for x in _mistakes(predicted, gold, "ner", scored_in(gold, "ner"), None):
            key = x.text[x.start : x.stop], x.label
            groups.setdefault(key, []).append(x._replace(line=gold.line))
    return sorted(groups.values(), key=len, reverse=True)
