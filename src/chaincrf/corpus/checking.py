"""What is in a corpus, and how several corpora relate: the work behind `chaincrf check`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from itertools import combinations
from typing import Any

from chaincrf.corpus.sentence import Corpus, squeezed

RARE_BELOW = 5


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
        "illegal_moves": sum(notice.count for notice in illegal),
        "notices": [asdict(notice) for notice in corpus.notices],
    }


def compare(corpora: Sequence[Corpus]) -> list[dict[str, Any]]:
    """Each file against each one before it: shared sentences, and what the earlier one lacks."""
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
    return {task: count for task, count in counts.items() if task in corpus.tasks}
