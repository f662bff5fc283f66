"""Scoring predictions in a second file or a last column: the work behind `chaincrf score`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from chaincrf.corpus.containers.source import Source, open_source
from chaincrf.corpus.notices import note
from chaincrf.corpus.output import text_output
from chaincrf.corpus.read import read_source, read_with, tell_notices
from chaincrf.corpus.roles import LABEL_ROLES, TASK_ROLES, parse_columns
from chaincrf.corpus.scoring.report import render_report
from chaincrf.corpus.scoring.scores import Scores, add_differences, score
from chaincrf.corpus.sentence import Corpus
from chaincrf.corpus.spec import Spec
from chaincrf.corpus.tasks import parse_tasks
from chaincrf.errors import InputError, argument


def score_files(
    gold: str,
    predicted: str | None,
    options: Spec,
    *,
    tasks: Sequence[str] = (),
    predicted_columns: str | None = None,
    against: str | None = None,
    training: Sequence[str] = (),
    relaxed: bool = False,
    report: Path | None = None,
) -> Scores:
    """Score `predicted` against `gold`, or without it the last two columns of `gold`."""
    tasks = parse_tasks(tasks)
    options = replace(options, tasks=tasks)
    read: Callable[[str, Spec], Corpus] = read_with
    if predicted is not None:
        truth = read_with(gold, options)
    elif predicted_columns is None:
        # The file is opened only once, since it may be a pipe.
        side = partial(_read_side, cache(open_source))
        truth, read = side("gold", gold, options), partial(side, "predicted")
    else:
        raise InputError(
            f"{argument('predicted_columns')} is for a second file: give one, or the same twice"
        )
    if predicted_columns:
        options = replace(options, columns=parse_columns(predicted_columns))

    def read_predictions(path: str) -> Corpus:
        found = read(path, options)
        # If gold is BIO, a span that opens with I- is illegal, and not IOB1.
        if options.scheme is None and (truth.scheme, found.scheme) == ("BIO", "IOB1"):
            found = read(path, replace(options, scheme="BIO"))
        return tell_notices(found)

    tell_notices(truth)
    guess = read_predictions(predicted or gold)
    corpora = [tell_notices(_read_known_words(path, options.encoding)) for path in training]
    known = {token for corpus in corpora for sentence in corpus for token in sentence.tokens}
    tasks = tasks or _shared_tasks(truth, guess)
    scores = score(
        truth, guess, tasks, known_words=known or None, strict=options.strict, relaxed=relaxed
    )
    if against is not None:
        other = read_predictions(against)
        add_differences(scores, truth, guess, other, tasks)
        corpora.append(replace(other, path=against))
    for task in tasks:
        if count := scores[task].get("unknown"):
            note(f"tokens whose {task} tag is unknown, where nothing is scored: {count}", gold)
    if report is not None:
        # With one file, the corpora's paths also say which column they are.
        inputs = [replace(truth, path=gold), replace(guess, path=predicted or gold), *corpora]
        with text_output(report, inputs) as stream:
            title = Path(predicted or gold).name
            stream.write(render_report(truth, guess, scores, transitions={}, title=title))
    return scores


def _read_side(opened: Callable[..., Source], side: str, path: str, options: Spec) -> Corpus:
    """Gold or predicted from the last two columns of one file, as conlleval takes them."""
    if len(options.tasks) > 1:
        raise InputError("two columns hold one task: name one, or give two files")
    role = TASK_ROLES[options.tasks[0]] if options.tasks else "tag"
    own, unused = ("-2", "-1") if side == "gold" else ("-1", "-2")
    others = [pair for pair in options.columns if pair[0] not in (*LABEL_ROLES, "_")]
    spec = replace(options, columns=((role, own), ("_", unused), *others))
    source = opened(path, options.encoding)
    try:
        corpus = read_source(source.copy(), spec)
        if corpus.format not in ("conll", "csv", "tsv"):
            raise InputError(f"{path} is not a table")
    except InputError as error:
        raise InputError(
            f"{error}. (With one file, each row needs a token, then the gold and the predicted tag "
            "last; otherwise give two files.)"
        ) from None
    return replace(corpus, path=f"{path} ({side})")


def _read_known_words(path: str, encoding: str | None) -> Corpus:
    """A training corpus, or a list with one word a line."""
    source = open_source(path, encoding)
    lines = [line for line in source.text[:100_000].splitlines() if line.strip()]
    is_csv = 2 * sum("," in line for line in lines) >= len(lines)
    listed = bool(lines) and not is_csv and all(len(line.split()) == 1 for line in lines)
    return read_source(source, Spec("segmented" if listed else None, encoding))


def _shared_tasks(gold: Corpus, predicted: Corpus) -> list[str]:
    """The tasks to score when none is named. Words that were given, not predicted, are left out."""
    tasks = [task for task in gold.tasks if task in predicted.tasks]
    same_words = [x.tokens for x in gold] == [x.tokens for x in predicted]
    if same_words and "cws" in tasks and len(tasks) > 1:
        tasks.remove("cws")
    if not tasks:
        raise InputError(
            f"{gold.path} and {predicted.path} have no kind of label in common. See what each "
            "holds with chaincrf check, or name the task"
        )
    return tasks
