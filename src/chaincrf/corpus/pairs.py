"""Reading gold and predicted labels for scoring, from two files or from one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from chaincrf.corpus.decoding import load
from chaincrf.corpus.options import Options
from chaincrf.corpus.reading import parse, read_with
from chaincrf.corpus.roles import parse_columns
from chaincrf.corpus.sentence import Corpus
from chaincrf.errors import InputError

_ROLES = {"ner": "ner", "cws": "seg", "pos": "pos"}


def read_apart(
    gold: str, predicted: str, options: Options, predicted_columns: str | None = None
) -> tuple[Corpus, Corpus]:
    truth = read_with(gold, options)
    options = replace(options, columns=predicted_columns or options.columns)
    return truth, _following(truth, options, lambda chosen: read_with(predicted, chosen))


def read_side_by_side(path: str, tasks: Sequence[str], options: Options) -> tuple[Corpus, Corpus]:
    """Gold and predicted from the last two columns of one file, as conlleval takes them."""
    if len(tasks) > 1:
        raise InputError("two columns hold one task: give --task once, or give two files")
    role = _ROLES.get(tasks[0], "tag") if tasks else "tag"
    given = parse_columns(options.columns) if options.columns else {}
    others = "".join(f",{x}={given[x]}" for x in ("token", "sentence") if x in given)
    decoded = load(path, options.encoding)

    def side(name: str, column: int, chosen: Options) -> Corpus:
        columns = f"{role}={column},_={-3 - column}{others}"
        corpus = parse(path, decoded, replace(chosen, columns=columns))
        if corpus.format not in ("conll", "csv", "tsv"):
            raise InputError(f"{path} is not a table. Give the predictions as a second file")
        return replace(corpus, path=f"{path} ({name})")

    try:
        truth = side("gold", -2, options)
    except InputError as error:
        raise InputError(
            f"{error}. (With one file, each row needs a token, then the gold and the predicted tag "
            "last; otherwise give two files.)"
        ) from None
    return truth, _following(truth, options, lambda chosen: side("predicted", -1, chosen))


def read_known_words(path: str, encoding: str | None) -> Corpus:
    """A training corpus, or a list with one word a line."""
    decoded = load(path, encoding)
    lines = [line for line in decoded.text[:100_000].splitlines() if line.strip()]
    listed = all(len(line.split()) == 1 for line in lines) and 2 * sum(
        "," in x for x in lines
    ) < len(lines)
    options = Options.of("segmented" if listed else None, encoding, None, None, None, False)
    return parse(path, decoded, options)


def shared_tasks(gold: Corpus, predicted: Corpus) -> list[str]:
    """The tasks to score when none is named. Words that were given, not predicted, are left out."""
    tasks = [task for task in gold.tasks if task in predicted.tasks]
    if (
        len(tasks) > 1
        and "cws" in tasks
        and [x.tokens for x in gold] == [x.tokens for x in predicted]
    ):
        tasks.remove("cws")
    if not tasks:
        raise InputError(
            f"{gold.path} and {predicted.path} have no kind of label in common. See what each "
            "holds with chaincrf check, or name the task with --task"
        )
    return tasks


def _following(gold: Corpus, options: Options, read: Callable[[Options], Corpus]) -> Corpus:
    """A system that opens its spans with I- has made illegal moves; it has not switched to IOB1."""
    predicted = read(options)
    if options.scheme is None and (gold.scheme, predicted.scheme) == ("BIO", "IOB1"):
        return read(replace(options, scheme="BIO"))
    return predicted
