"""Scores and checks, laid out for a terminal or as JSON."""

import json
import shlex
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from chaincrf.corpus.check import RARE_BELOW
from chaincrf.corpus.notices import Notice
from chaincrf.corpus.scoring.scores import Scores
from chaincrf.corpus.tasks import TASKS
from chaincrf.terminal import data_output, printable

_EXTRAS = {
    "accuracy": "accuracy",
    "calibration_error": "expected calibration error",
    "oov_rate": "out-of-vocabulary words",
    "oov_recall": "out-of-vocabulary recall",
    "iv_recall": "in-vocabulary recall",
}


def print_json(value: object) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=2), file=data_output())


def print_scores(scores: Scores) -> None:
    """Print a table for each task, in per cent."""
    tasks = [task for task in TASKS if task in scores]
    for task in tasks:
        result = scores[task]
        rows = [*result.get("types", {}).items()]
        if "macro" in result:
            rows += [("micro", result), ("macro", result["macro"])]
        else:
            rows.append(("words", result))
        if "inner" in result:
            rows.append(("inner entities", result["inner"]))
        rows += [(f"by {name}", rates) for name, rates in result.get("relaxed", {}).items()]
        _print_table(task, rows)
        low, high = (100 * x for x in result["interval"])
        print(f"F1's 95% interval: {low:.2f} to {high:.2f}")
        if difference := result.get("difference"):
            gain, low, high = (100 * x for x in (difference["f1"], *difference["interval"]))
            print(f"F1 less the other's: {gain:+.2f}, 95% interval {low:+.2f} to {high:+.2f}")
        if "thresholds" in result:
            print()
            _print_table("--min-score", [(str(x["min_score"]), x) for x in result["thresholds"]])
        for key, name in _EXTRAS.items():
            if result.get(key) is not None:
                print(f"{name}: {100 * result[key]:.2f}")
        if "unknown" in result:
            print(f"tokens of unknown tag, not scored: {result['unknown']:,}")
        if "mode" in result:
            print(f"treatment of illegal moves: {result['mode']}")
        if len(tasks) > 1:
            print()
    if len(tasks) > 1 and "joint" in scores:
        print(f"joint score: {scores['joint']:.4f}")


def print_description(found: Mapping[str, Any]) -> None:
    """Print one result of `check.describe`."""
    lengths = found["lengths"]
    words = found["words"]
    counted = f"{found['tokens']:,}"
    if words not in (None, found["tokens"]):
        counted += f", in {words:,} words"
    rows = [
        ("format", f"{found['format']}, {found['encoding']}"),
        ("flags", shlex.join(found["flags"])),
        ("scheme", found["scheme"] or "none"),
        ("can train", ", ".join(found["tasks"]) or "nothing: the file has no labels"),
        ("sentences", f"{found['sentences']:,} ({found['repeated_sentences']:,} repeated)"),
        ("tokens", counted),
        ("lengths", ", ".join(f"{name} {value:,}" for name, value in lengths.items())),
    ]
    for task, counts in found["labels"].items():
        rows.append(
            (f"{task} labels", ", ".join(f"{x} {n:,}" for x, n in counts.items()) or "none")
        )
        if rare := found["rare_labels"][task]:
            rows.append((f"rare (under {RARE_BELOW})", ", ".join(rare)))
    rows.append(("illegal moves", f"{found['illegal_moves']:,}"))
    rows += [("note", str(Notice(**notice))) for notice in found["notices"]]
    _print_block(found["path"], rows)


def print_comparison(found: Mapping[str, Any]) -> None:
    """Print one result of `check.compare`."""
    shared = f"{found['shared_sentences']:,}"
    if found["shared_lines"]:
        shared += f" (first at line {', '.join(map(str, found['shared_lines']))})"
    rows = [("shared sentences", shared), ("unseen tokens", f"{found['unseen_token_rate']:.1%}")]
    rows += [
        (f"unseen {task}", ", ".join(x) or "none") for task, x in found["unseen_labels"].items()
    ]
    _print_block(f"{found['path']} against {found['against']}", rows)


def print_export(result: Mapping[str, Any]) -> None:
    if trials := result["dev"]:
        table = [["dev", *(f"{x} F1" for x in trials["float32"]["f1"]), "ms a text", "MB"]]
        for name, trial in trials.items():
            scores = [f"{100 * f1:.2f}" for f1 in trial["f1"].values()]
            costs = f"{trial['milliseconds']:.2f}", f"{trial['megabytes']:.1f}"
            table.append([name, *scores, *costs])
        _print_columns(table)
    print(f"exported in {result['precision']}: {result['megabytes']:.1f} MB")


def _print_block(title: str, rows: Iterable[tuple[str, str]]) -> None:
    print(printable(title))
    for name, value in rows:
        print(f"  {name:<17}{printable(value)}")
    print()


def _print_table(title: str, rows: Iterable[tuple[str, Scores]]) -> None:
    header = [title, "precision", "recall", "F1", "gold", "predicted", "correct"]
    _print_columns([header, *([printable(name), *_cells(rates)] for name, rates in rows)])


def _print_columns(table: list[list[str]]) -> None:
    first, *others = (max(map(_width, column)) for column in zip(*table, strict=True))
    header, *lines = (
        "   ".join([name + " " * (first - _width(name)), *map(str.rjust, cells, others)]).rstrip()
        for name, *cells in table
    )
    print(header, "─" * len(header), *lines, sep="\n")


def _width(text: str) -> int:
    """The columns that a terminal gives the text: two for a Chinese character."""
    shown = (x for x in text if unicodedata.category(x) != "Mn")
    return sum(2 if unicodedata.east_asian_width(x) in "WF" else 1 for x in shown)


def _cells(rates: Scores) -> list[str]:
    shares = [f"{100 * rates[x]:.2f}" if x in rates else "" for x in ("precision", "recall", "f1")]
    return shares + [str(rates.get(key, "")) for key in ("gold", "predicted", "correct")]
