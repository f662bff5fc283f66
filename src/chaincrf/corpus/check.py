"""What is in a corpus, and how several corpora relate: the work behind `chaincrf check`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import combinations
from typing import Any

from chaincrf.corpus.notices import quote_first
from chaincrf.corpus.sentence import UNKNOWN, Corpus, squeezed, unknown_tokens
from chaincrf.corpus.tasks import TASKS

RARE_BELOW = 5

_VALUES_SHOWN = 8


def describe(corpus: Corpus) -> dict[str, Any]:
    """Counts for one file. `tokens` is as the file has them; `words` is None if it has none."""
    lengths = sorted(len(sentence.tokens) for sentence in corpus)
    labels = _label_counts(corpus)
    illegal = [notice for notice in corpus.notices if notice.kind == "illegal-move"]
    return {
        "path": corpus.path,
        "format": corpus.format,
        "encoding": corpus.encoding,
        "scheme": corpus.scheme,
        "flags": list(corpus.flags),
        "tasks": list(corpus.tasks),
        "sentences": len(corpus),
        "tokens": corpus.token_count,
        "words": sum(len(x.tokens) for x in corpus if x.has_words) or None,
        "lengths": {
            "min": lengths[0],
            "median": lengths[len(lengths) // 2],
            "p95": lengths[len(lengths) * 95 // 100],
            "max": lengths[-1],
        },
        "repeated_sentences": len(corpus) - len(set(map(squeezed, corpus))),
        "labels": {task: dict(counts.most_common()) for task, counts in labels.items()},
        "rare_labels": {
            task: sorted(label for label, count in counts.items() if count < RARE_BELOW)
            for task, counts in labels.items()
        },
        "unknown": {
            task: count
            for task in TASKS
            if (count := sum(len(unknown_tokens(sentence, task)) for sentence in corpus))
        },
        "features": [
            {"values": len(counts), "commonest": dict(counts.most_common(_VALUES_SHOWN))}
            for counts in map(
                Counter, zip(*(row for x in corpus for row in x.features or ()), strict=True)
            )
        ],
        "illegal_moves": sum(notice.count for notice in illegal),
        "notices": [asdict(notice) for notice in corpus.notices],
    }


def remarks(description: dict[str, Any]) -> Iterator[str]:
    """Lines for the user on the unknown tags and the features that `describe` found."""
    for task, count in description["unknown"].items():
        yield f"tokens whose {task} tag is unknown (?): {count:,}"
    for number, found in enumerate(description["features"], 1):
        shown = quote_first(list(found["commonest"]), _VALUES_SHOWN)
        more = ", ..." if found["values"] > _VALUES_SHOWN else ""
        yield f"the values of feature {number}, {found['values']:,} in all: {shown}{more}"


def compare(corpora: Sequence[Corpus]) -> list[dict[str, Any]]:
    """Compare each file with each earlier one: shared sentences, and unseen labels and tokens."""
    texts = [set(map(squeezed, corpus)) for corpus in corpora]
    labels = [_label_counts(corpus) for corpus in corpora]
    tokens = [Counter(token for x in corpus for token in x.tokens) for corpus in corpora]
    comparisons = []
    for i, j in combinations(range(len(corpora)), 2):
        shared = [sentence.line for sentence in corpora[j] if squeezed(sentence) in texts[i]]
        unseen = sum(count for token, count in tokens[j].items() if token not in tokens[i])
        comparisons.append(
            {
                "path": corpora[j].path,
                "against": corpora[i].path,
                "shared_sentences": len(shared),
                "shared_lines": shared[:5],
                "unseen_labels": {
                    task: sorted(counts.keys() - labels[i][task].keys())
                    for task, counts in labels[j].items()
                    if task in labels[i]
                },
                "unseen_token_rate": unseen / max(1, tokens[j].total()),
            }
        )
    return comparisons


def _label_counts(corpus: Corpus) -> dict[str, Counter[str]]:
    counts = {
        "ner": Counter(entity.type for x in corpus for entity in x.entities or ()),
        "pos": Counter(tag for x in corpus for tag in x.pos or ()),
    }
    counts["pos"] -= Counter({UNKNOWN: sum(len(unknown_tokens(x, "pos")) for x in corpus)})
    return {task: count for task, count in counts.items() if task in corpus.tasks}
