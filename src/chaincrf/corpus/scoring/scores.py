"""Exact-match scores for entities, words and parts of speech.

Each task is scored as a set of items, which are labelled spans of text. Their offsets skip white
space, so two files agree on them however each has split or spaced its tokens.
"""

from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import accumulate, zip_longest
from typing import Any

from chaincrf.corpus.scoring.intervals import Counts, f1_interval
from chaincrf.corpus.sentence import Corpus, Sentence, has_layer, squeezed, unknown_tokens
from chaincrf.corpus.tasks import LAYER_NAMES, parse_tasks
from chaincrf.errors import InputError

Scores = dict[str, Any]
Item = tuple[int, int, str]

_JOINT_WEIGHTS = {"cws": 1.0, "pos": 0.3, "ner": 0.2}


def score(
    gold: Sequence[Sentence],
    predicted: Sequence[Sentence],
    tasks: Iterable[str],
    *,
    known_words: Container[str] | None = None,
    strict: bool = False,
    relaxed: bool = False,
) -> Scores:
    """`{task: scores, ..., "joint": number}`, with every rate a fraction.

    `known_words`, the words seen in training, adds out-of-vocabulary recall to `cws`. `strict`
    only says how illegal moves were treated when the sentences were read. `relaxed` adds the
    scores of entities by overlap and by boundary alone.
    """
    _check_alignment(gold, predicted)
    result: Scores = {}
    for task in parse_tasks(tasks):
        pairs = _labelled_pairs(gold, predicted, task)
        result[task] = _score_items(pairs, task)
        if unknown := sum(len(unknown_tokens(sentence, task)) for sentence, _ in pairs):
            result[task]["unknown"] = unknown
        if task == "ner":
            result[task]["mode"] = "strict" if strict else "conlleval"
            if inner := _inner_recall(pairs):
                result[task]["inner"] = inner
            if relaxed:
                result[task]["relaxed"] = _relaxed_scores(pairs)
        elif task == "cws" and known_words is not None:
            result[task] |= _recall_by_vocabulary(pairs, known_words)
        elif task == "pos" and all(_same_words(*pair) for pair in pairs):
            result[task]["accuracy"] = result[task]["recall"]
    result["joint"] = sum(_JOINT_WEIGHTS[task] * scores["f1"] for task, scores in result.items())
    return result


def add_differences(
    scores: Scores,
    gold: Sequence[Sentence],
    predicted: Sequence[Sentence],
    other: Sequence[Sentence],
    tasks: Iterable[str],
) -> None:
    """Add to each task's scores how much higher their F1 is than that of `other` predictions."""
    _check_alignment(gold, other)
    for task in tasks:
        ours, _ = _count(_labelled_pairs(gold, predicted, task), task)
        theirs, by_type = _count(_labelled_pairs(gold, other, task), task)
        gain = scores[task]["f1"] - rates(*map(Counter.total, by_type))["f1"]
        scores[task]["difference"] = {"f1": gain, "interval": f1_interval(ours, less=theirs)}


def _labelled_pairs(
    gold: Sequence[Sentence], predicted: Sequence[Sentence], task: str
) -> list[tuple[Sentence, Sentence]]:
    """The pairs whose gold sentence has labels for `task`."""
    pairs = [pair for pair in zip(gold, predicted, strict=True) if has_layer(pair[0], task)]
    if not pairs:
        raise InputError(f"{_name(gold, 'gold')} has no {LAYER_NAMES[task]} to score for {task}")
    if not any(has_layer(guess, task) for _, guess in pairs):
        raise InputError(f"{_name(predicted, 'predicted')} has no {LAYER_NAMES[task]} to score")
    return pairs


def _places(sentence: Sentence) -> list[int]:
    """For each offset in the text, how many characters before it are not white space."""
    return [0, *accumulate(not character.isspace() for character in sentence.text)]


def items(sentence: Sentence, task: str) -> list[Item]:
    """What `task` counts in a sentence: one item for each entity, or for each token."""
    before = _places(sentence)
    if task == "ner":
        return [(before[e.start], before[e.stop], e.type) for e in sentence.entities or ()]
    labels = (sentence.pos or ()) if task == "pos" else [""] * len(sentence.offsets)
    return [(before[a], before[b], x) for (a, b), x in zip(sentence.offsets, labels, strict=False)]


def scored_in(gold: Sentence, task: str) -> Callable[[Item], bool]:
    """A test of whether a gold or predicted item is scored: only where the gold tags are known.

    An entity or word that touches a `?` may extend into it, so it is not scored, nor is its POS.
    """
    if not gold.unknown:
        return lambda _: True
    before = _places(gold)
    hidden = bytearray(before[-1])
    edges: set[int] = set()
    for name, first, last in gold.unknown:
        if name == task or (name, task) == ("cws", "pos"):
            reach = name != "pos"
            start, stop = max(0, before[first] - reach), min(before[-1], before[last] + reach)
            hidden[start:stop] = b"\1" * (stop - start)
            edges.update(range(start, stop + 1))
    # A token of white space is an item of no length.
    return lambda x: 1 not in hidden[x[0] : x[1]] if x[0] < x[1] else x[0] not in edges


def scored_items(gold: Sentence, predicted: Sentence, task: str) -> list[list[Item]]:
    """The gold items and the predicted items that are scored."""
    is_scored = scored_in(gold, task)
    # White space between words is no word, though some files give it a line of its own.
    return [
        [x for x in items(sentence, task) if is_scored(x) and (task != "cws" or x[0] < x[1])]
        for sentence in (gold, predicted)
    ]


def _check_alignment(gold: Sequence[Sentence], predicted: Sequence[Sentence]) -> None:
    """Raise at the first place where the two differ in anything but white space."""
    names = _name(gold, "gold"), _name(predicted, "predicted")
    remedy = "Both must hold the same sentences in the same order"
    for pair in zip(gold, predicted, strict=False):
        if pair[0].text == pair[1].text:
            continue
        a, b = map(squeezed, pair)
        if a != b:
            at = next(i for i, (x, y) in enumerate(zip_longest(a, b)) if x != y)
            places = [_describe(name, s, at) for name, s in zip(names, pair, strict=True)]
            raise InputError(f"{places[1]} where {places[0]}. {remedy}")
    if len(gold) != len(predicted):
        longer = int(len(predicted) > len(gold))
        shared = min(len(gold), len(predicted))
        raise InputError(
            f"{names[longer]}, line {(gold, predicted)[longer][shared].line}: sentence "
            f"{shared + 1} starts here, but {names[1 - longer]} has only {shared}. {remedy}"
        )


def _describe(name: str, sentence: Sentence, at: int) -> str:
    lines = sentence.token_lines or [sentence.line] * max(1, len(sentence.tokens))
    for (_, stop, _), token, line in zip(
        items(sentence, "cws"), sentence.tokens, lines, strict=False
    ):
        if stop > at:
            return f"{name}, line {line} has {token!r}"
    return f"{name}, line {lines[-1] + bool(sentence.token_lines)} ends the sentence"


def _name(sentences: Sequence[Sentence], role: str) -> str:
    return sentences.path if isinstance(sentences, Corpus) else f"the {role} data"


def _same_words(gold: Sentence, predicted: Sentence) -> bool:
    if gold.tokens == predicted.tokens:
        return True
    is_scored = scored_in(gold, "cws")
    truth, guess = (list(filter(is_scored, items(x, "cws"))) for x in (gold, predicted))
    return truth == guess


def rates(gold: int, predicted: int, correct: int) -> Scores:
    return {
        "precision": correct / predicted if predicted else 0.0,
        "recall": correct / gold if gold else 0.0,
        "f1": 2 * correct / (gold + predicted) if correct else 0.0,
        "gold": gold,
        "predicted": predicted,
        "correct": correct,
    }


def _count(
    pairs: Sequence[tuple[Sentence, Sentence]], task: str
) -> tuple[list[Counts], list[Counter[str]]]:
    """Each sentence's counts, and the gold, the predicted and the correct items of each type."""
    by_sentence, by_type = [], [Counter[str]() for _ in range(3)]
    for gold, predicted in pairs:
        truth, guess = map(Counter, scored_items(gold, predicted, task))
        for count, found in zip(by_type, (truth, guess, correct := truth & guess), strict=True):
            count.update(item[2] for item in found.elements())
        by_sentence.append((truth.total() + guess.total(), correct.total()))
    return by_sentence, by_type


def _score_items(pairs: Sequence[tuple[Sentence, Sentence]], task: str) -> Scores:
    by_sentence, counts = _count(pairs, task)
    scores = rates(*map(Counter.total, counts)) | {"interval": f1_interval(by_sentence)}
    if task != "cws":
        types = {x: rates(*(c[x] for c in counts)) for x in sorted(counts[0] | counts[1])}
        scores["macro"] = {
            key: sum(own[key] for own in types.values()) / max(1, len(types))
            for key in ("precision", "recall", "f1")
        }
        scores["types"] = types
    return scores


def _inner_recall(pairs: Sequence[tuple[Sentence, Sentence]]) -> Scores | None:
    """The recall of the gold entities that are not outermost, or None if there are none."""
    gold = correct = 0
    for sentence, predicted in pairs:
        if (outer := sentence.flat()) is not sentence:
            truth, guess = map(set, scored_items(sentence, predicted, "ner"))
            inner = truth.difference(items(outer, "ner"))
            gold, correct = gold + len(inner), correct + len(inner & guess)
    return {"recall": correct / gold, "gold": gold, "correct": correct} if gold else None


def _relaxed_scores(pairs: Sequence[tuple[Sentence, Sentence]]) -> Scores:
    """The "type" and "exact" matches of SemEval 2013 task 9 (Segura-Bedmar et al. 2013)."""
    gold = predicted = overlapping = bounded = 0
    for pair in pairs:
        truth, guess = scored_items(*pair, "ner")
        gold, predicted = gold + len(truth), predicted + len(guess)
        bounded += (Counter(x[:2] for x in truth) & Counter(x[:2] for x in guess)).total()
        for type_ in {x[2] for x in truth}:
            overlapping += _count_overlaps(
                *([x for x in side if x[2] == type_] for side in (truth, guess))
            )
    return {
        "overlap": rates(gold, predicted, overlapping),
        "boundary": rates(gold, predicted, bounded),
    }


def _count_overlaps(truth: list[Item], guess: list[Item]) -> int:
    """The most pairs that overlap, with each span in one pair at most.

    The gold span that stops first takes, of the predictions it overlaps, the one that stops first.
    """
    waiting, count = sorted(guess, reverse=True), 0
    stops: list[int] = []  # of the free predictions that start early enough
    for start, stop, _ in sorted(truth, key=lambda item: item[1]):
        while waiting and waiting[-1][0] < stop:
            insort(stops, waiting.pop()[1])
        if (at := bisect_right(stops, start)) < len(stops):
            del stops[at]
            count += 1
    return count


def _recall_by_vocabulary(
    pairs: Sequence[tuple[Sentence, Sentence]], known_words: Container[str]
) -> Scores:
    found: dict[bool, list[bool]] = {False: [], True: []}  # for the unknown and the known words
    for gold, predicted in pairs:
        truth, guess = map(set, scored_items(gold, predicted, "cws"))
        for word, item in zip(gold.tokens, items(gold, "cws"), strict=True):
            if item in truth:
                found[word in known_words].append(item in guess)
    unseen, seen = (sum(hits) / len(hits) if hits else None for hits in found.values())
    rate = len(found[False]) / max(1, len(found[False]) + len(found[True]))
    return {"oov_rate": rate, "oov_recall": unseen, "iv_recall": seen}
