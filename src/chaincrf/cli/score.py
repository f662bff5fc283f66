import json
from pathlib import Path
from typing import Annotated

import typer

from chaincrf.cli import _corpus_options as options


def command(
    gold: Annotated[
        Path,
        typer.Argument(help="The gold file; alone, its last two columns are gold and predicted."),
    ],
    predicted: Annotated[Path | None, typer.Argument(help="A system's output.")] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(help="ner, cws or pos; repeatable. By default, all that both files hold."),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Leave out entities with illegal moves; conlleval repairs them."
        ),
    ] = False,
    scheme: Annotated[
        str | None,
        typer.Option(help="The scheme that says what is illegal; by default, the files' own."),
    ] = None,
    train: Annotated[
        list[Path] | None,
        typer.Option(
            help="Training text or a word list, for out-of-vocabulary recall; repeatable."
        ),
    ] = None,
    as_json: options.Json = False,
    format: options.Format = None,
    encoding: options.Encoding = None,
    columns: options.Columns = None,
    predicted_columns: Annotated[
        str | None, typer.Option(help="--columns for the predicted file, where it differs.")
    ] = None,
    labels: options.Labels = None,
) -> None:
    """Score predictions against gold labels: precision, recall and F1 of exact matches."""
    from chaincrf.corpus import pairs, scoring, tables
    from chaincrf.corpus.options import Options

    reading = Options.of(format, encoding, columns, labels, scheme, strict)
    if predicted is None:
        truth, guess = pairs.read_side_by_side(str(gold), task or (), reading)
    else:
        truth, guess = pairs.read_apart(str(gold), str(predicted), reading, predicted_columns)
    options.print_notices(truth)
    options.print_notices(guess)
    known: set[str] | None = None
    for path in train or ():
        corpus = pairs.read_known_words(str(path), encoding)
        options.print_notices(corpus)
        known = (known or set()) | {token for sentence in corpus for token in sentence.tokens}
    scores = scoring.score(
        truth,
        guess,
        task or pairs.shared_tasks(truth, guess),
        known_words=known,
        mode="strict" if strict else "conlleval",
    )
    stdout = options.utf8_stdout()
    if as_json:
        print(json.dumps(scores, ensure_ascii=False, indent=2), file=stdout)
    else:
        tables.print_scores(scores)
