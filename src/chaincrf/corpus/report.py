"""The HTML page that shows where a model goes wrong."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from chaincrf.corpus.page import CLOSING, escape, mark, opening
from chaincrf.corpus.scoring import Item, Scores, items, judged_by, judged_items
from chaincrf.corpus.sentence import Sentence, has_layer
from chaincrf.corpus.tasks import TASKS
from chaincrf.tags.schemes import TagSet

Transitions = tuple[Sequence[str], Sequence[Sequence[float]]]

_TITLES = {"ner": "Entities", "cws": "Word segmentation", "pos": "Parts of speech"}
_PLACES = TagSet(["B", "M", "E", "S"], "BMES")
_MISTAKES_SHOWN = 50
_CONTEXT = 30  # characters on each side of a mistake
_ROOMY = 26  # labels in a grid that still has room for decimals
_LARGEST_GRID = 100  # labels; a page grows with the square of their number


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
    parts = [opening(title), f'<p class="note">{len(gold):,} sentences.</p>']
    for task in (task for task in TASKS if task in scores):
        kept = [index for index, sentence in enumerate(gold) if has_layer(sentence, task)]
        confidences = (token_scores or {}).get(task)
        mistakes = [
            mistake
            for i in kept
            for mistake in _mistakes(
                gold[i],
                predicted[i],
                task,
                judged_by(gold[i], task),
                confidences[i] if confidences else None,
            )
        ]
        parts += [
            f"<h2>{_TITLES[task]}</h2>",
            _scores_html(scores[task]),
            _confusion_html([(gold[i], predicted[i]) for i in kept], task),
            _transitions_html(*transitions[task], scores[task]) if task in transitions else "",
            _mistakes_html(mistakes),
            _missed_html([(gold[i], predicted[i]) for i in kept]) if task == "ner" else "",
        ]
    return "\n".join([*parts, CLOSING])


def _section(heading: str, note: str, kind: str, head: str, rows: Sequence[str]) -> str:
    body = "\n".join(rows)
    return (
        f'<h3>{heading}</h3><p class="note">{note}</p><div class="scroll"><table class="{kind}">'
        f"<thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody></table></div>"
    )


def _scores_html(scores: Scores) -> str:
    def row(name: str, rates: Scores, kind: str = "") -> str:
        cells = [f"{100 * rates[key]:.2f}" for key in ("precision", "recall", "f1")]
        cells += [f"{rates[x]:,}" if x in rates else "" for x in ("gold", "predicted", "correct")]
        return f'<tr class="{kind}"><th>{escape(name)}</th><td>{"</td><td>".join(cells)}</td></tr>'

    rows = [row("all (micro)" if "macro" in scores else "words", scores, "total")]
    if "macro" in scores:
        rows.append(row("mean of types (macro)", scores["macro"], "total"))
    rows += [row(f"by {name}", x, "total") for name, x in scores.get("relaxed", {}).items()]
    rows += [row(name, rates) for name, rates in scores.get("types", {}).items()]
    extras = {"accuracy": "Accuracy", "oov_recall": "Recall of words not seen in training"}
    note = "Exact matches, in per cent." + "".join(
        f" {name}: {100 * scores[key]:.2f}."
        for key, name in extras.items()
        if scores.get(key) is not None
    )
    if "unknown" in scores:
        note += f" Nothing is counted where the gold tag is unknown: {scores['unknown']:,} tokens."
    if "mode" in scores:
        note += f" Illegal moves: {escape(scores['mode'])}."
    head = "".join(
        f"<th>{x}</th>" for x in ("", "Precision", "Recall", "F1", "Gold", "Predicted", "Correct")
    )
    return _section("Scores", note, "scores", head, rows)


def _grid(heading: str, note: str, labels: Sequence[str], cell: Callable[[int, int], str]) -> str:
    dense = len(labels) > _ROOMY
    names = [escape(label) for label in labels]
    upright = all(len(label) <= 4 for label in labels) and not dense
    head = "<th></th>" + "".join(
        f"<th>{x}</th>" if upright else f"<th><span>{x}</span></th>" for x in names
    )
    rows = [
        f"<tr><th>{name}</th>{''.join(cell(i, j) for j in range(len(names)))}</tr>"
        for i, name in enumerate(names)
    ]
    return _section(heading, note, "grid dense" if dense else "grid", head, rows)


def _shade(strength: float, positive: bool) -> str:
    return f'style="background:hsl({210 if positive else 15} 85% 52% / {0.65 * strength:.2f})"'


def _labelled_stretches(
    gold: Sentence, predicted: Sentence, task: str
) -> Iterator[dict[tuple[int, int], str]]:
    """The labels of each side by their places: for words, those of the characters."""
    sides = judged_items(gold, predicted, task)
    for sentence, judged in zip((gold, predicted), sides, strict=True):
        if task != "cws":
            yield {(start, stop): label for start, stop, label in judged}
            continue
        words = [word for word in items(sentence, task) if word[0] < word[1]]
        tags = _PLACES.tags(words, words[-1][1] if words else 0)
        known = (at for start, stop, _ in sides[0] for at in range(start, min(stop, len(tags))))
        yield {(at, at + 1): tags[at] for at in known}


def _confusion_html(pairs: Sequence[tuple[Sentence, Sentence]], task: str) -> str:
    counts = Counter[tuple[str | None, str | None]]()
    for pair in pairs:
        truth, guess = _labelled_stretches(*pair, task)
        counts.update((truth.get(place), guess.get(place)) for place in truth | guess)
    seen = {label for pair in counts for label in pair}
    errors = Counter(x for pair in counts.elements() for x in pair if x and pair[0] != pair[1])
    ranked = sorted((x for x in seen if x is not None), key=lambda x: (-errors[x], x))
    labels: list[str | None] = [*("BMES" if task == "cws" else sorted(ranked[:_LARGEST_GRID]))]
    note = "Rows are gold and columns predicted; a larger share of the row is deeper."
    if len(ranked) > _LARGEST_GRID:
        note += f" Only the {_LARGEST_GRID} of {len(ranked)} labels with most mistakes are shown."
    if task == "cws":
        note += " Each character begins a word, is in its middle, ends it or is a single word."
    if None in seen:
        labels.append(None)
        note += " (none) is a span that the other side does not have with the same boundaries."
    totals = [sum(counts[truth, guess] for guess in labels) for truth in labels]

    def cell(i: int, j: int) -> str:
        count = counts[labels[i], labels[j]]
        return (
            f"<td {_shade(math.sqrt(count / totals[i]), i == j)}>{count}</td>"
            if count
            else "<td></td>"
        )

    names = ["(none)" if label is None else label for label in labels]
    return _grid("Confusion matrix", note, names, cell)


def _transitions_html(
    labels: Sequence[str], matrix: Sequence[Sequence[float]], scores: Scores
) -> str:
    counts = {name: rates["gold"] for name, rates in scores.get("types", {}).items()}
    rarity = [(tag != "O", -counts.get(tag, counts.get(tag[2:], 0)), tag[2:]) for tag in labels]
    kept = sorted(sorted(range(len(labels)), key=rarity.__getitem__)[:_LARGEST_GRID])
    cut = f" Only the {len(kept)} commonest of {len(labels)} tags are shown." * (
        len(kept) < len(labels)
    )
    labels, matrix = [labels[i] for i in kept], [[matrix[i][j] for j in kept] for i in kept]
    # Adding one number to all of them would change no probability, so 0 is no natural middle.
    allowed = [x for row in matrix for x in row if math.isfinite(x)] or [0.0]
    mean = sum(allowed) / len(allowed)
    largest = max(abs(x - mean) for x in allowed)
    dense = len(labels) > _ROOMY

    def cell(i: int, j: int) -> str:
        value = matrix[i][j]
        if not math.isfinite(value):
            return '<td class="forbidden"></td>'
        title = escape(f"{labels[i]} → {labels[j]}: {value:.3f}")
        shown = "" if dense else f"{value:.2f}"
        shade = _shade(abs(value - mean) / (largest or 1), value > mean)
        return f'<td {shade} title="{title}">{shown}</td>'

    note = (
        "The score of moving from the row's tag to the column's. Blue is above the mean of "
        f"{mean:.2f} and red below it, by at most {largest:.2f}. Hatched is forbidden.{cut}"
    )
    return _grid("Learned transitions", note, labels, cell)


def _mistakes(
    gold: Sentence,
    predicted: Sentence,
    task: str,
    is_judged: Callable[[Item], bool],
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
        if item in right or item[0] == item[1] or not is_judged(item):
            continue
        while first < len(truth) and truth[first][1] <= item[0]:
            first += 1
        under = []
        for k in range(first, len(truth)):
            if truth[k][0] >= item[1]:
                break
            text = gold.text[slice(*gold_places[k])]
            under.append(text if task == "cws" else f"{text}/{truth[k][2]}")
        confidence = (
            entities[index].score if task == "ner" else confidences[index] if confidences else None
        )
        yield _Mistake(
            confidence, gold.line, predicted.text, *places[index], item[2], " | ".join(under)
        )


def _mistakes_html(mistakes: list[_Mistake]) -> str:
    ranked = sorted(mistakes, key=lambda x: -(x.confidence or 0))
    scored = any(x.confidence is not None for x in mistakes)
    heading = "Most confident mistakes" if scored else "Mistakes"
    if not mistakes:
        return f'<h3>{heading}</h3><p class="note">Nothing that was predicted is wrong.</p>'
    rows = [
        _row("" if x.confidence is None else f"{x.confidence:.4f}", x)
        for x in ranked[:_MISTAKES_SHOWN]
    ]
    note = f"{len(rows)} of {len(mistakes):,} wrong predictions. Some may be slips in the gold."
    head = "".join(f"<th>{x}</th>" for x in ("Probability", "Line", "Predicted", "Gold"))
    return _section(heading, note, "mistakes", head, rows)


def _missed_html(pairs: Sequence[tuple[Sentence, Sentence]]) -> str:
    alike: dict[tuple[str, str], list[_Mistake]] = {}
    for gold, predicted in pairs:
        for x in _mistakes(predicted, gold, "ner", judged_by(gold, "ner"), None):
            alike.setdefault((x.text[x.start : x.stop], x.label), []).append(
                x._replace(line=gold.line)
            )
    if not alike:
        return '<h3>Missed entities</h3><p class="note">Every gold entity was found.</p>'
    ranked = sorted(alike.values(), key=len, reverse=True)
    rows = [_row(str(len(group)), group[0]) for group in ranked[:_MISTAKES_SHOWN]]
    note = f"{len(rows)} of {len(ranked):,} different entities, those missed most often first."
    head = "".join(f"<th>{x}</th>" for x in ("Times", "First line", "Gold", "Predicted"))
    return _section("Missed entities", note, "mistakes", head, rows)


def _row(rank: str, x: _Mistake) -> str:
    before = "…" * (x.start > _CONTEXT) + x.text[max(0, x.start - _CONTEXT) : x.start]
    after = x.text[x.stop : x.stop + _CONTEXT] + "…" * (len(x.text) > x.stop + _CONTEXT)
    shown = escape(before) + mark(escape(x.text[x.start : x.stop]), x.label) + escape(after)
    return (
        f"<tr><td>{rank}</td><td>{x.line or ''}</td>"
        f'<td class="sentence" dir="auto">{shown}</td>'
        f'<td dir="auto">{escape(x.other_side) or "(none)"}</td></tr>'
    )
