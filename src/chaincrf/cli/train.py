"""`chaincrf train`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from chaincrf.cli._options import Columns, Device, Encoding, Format, Labels
from chaincrf.errors import InputError


def _task_and_weight(item: str) -> tuple[str, float]:
    task, _, weight = item.partition("=")
    try:
        return task, float(weight)
    except ValueError:
        raise InputError(f"--loss-weight takes TASK=WEIGHT, such as ner=2, not {item!r}.") from None


def command(
    out: Annotated[Path, typer.Option(help="The model's folder.", metavar="DIR")],
    files: Annotated[
        list[str] | None,
        typer.Argument(
            help="Labelled files. Each trains the heads that it has labels for, or those named "
            "after it, as in news.conllu:cws,pos. Write news.bio:ner=PER+LOC if only those types "
            "were labelled.",
            metavar="FILE",
        ),
    ] = None,
    dev: Annotated[
        list[str] | None,
        typer.Option(help="A file that picks the best epoch. May be repeated.", metavar="FILE"),
    ] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(
            help="ner, cws or pos. Repeat it to train jointly. Default: from the files.",
            metavar="NAME",
        ),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with a stopped run.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the model in the folder.")
    ] = False,
    encoder: Annotated[
        str | None,
        typer.Option(help="bilstm (the default), cnn, linear, or a Hugging Face name or folder."),
    ] = None,
    unit: Annotated[
        str | None, typer.Option(help="char or word. Default: from the script.")
    ] = None,
    vectors: Annotated[
        str | None,
        typer.Option(help="A word2vec or GloVe text file, or a Hugging Face name or folder."),
    ] = None,
    lexicon: Annotated[
        Path | None,
        typer.Option(help="Terms, with or without types, for the model to weigh.", metavar="FILE"),
    ] = None,
    teacher: Annotated[
        Path | None, typer.Option(help="A model to distil into this one.", metavar="DIR")
    ] = None,
    unlabelled: Annotated[
        list[Path] | None,
        typer.Option(help="Raw text for --teacher or --vectors. May be repeated.", metavar="FILE"),
    ] = None,
    init_from: Annotated[Path | None, typer.Option(help="An earlier model to start from.")] = None,
    dropout: Annotated[
        float | None, typer.Option(help="The encoder's dropout; 0 for no noise.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the data, at most.")] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="Sentences a step, over all processes.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same model.")] = 0,
    lr: Annotated[float | None, typer.Option(help="The encoder's peak learning rate.")] = None,
    head_lr: Annotated[float | None, typer.Option(help="The heads' peak learning rate.")] = None,
    crf_lr_multiplier: Annotated[
        float | None, typer.Option(help="The CRFs' learning rate, as a multiple of the heads'.")
    ] = None,
    loss_weight: Annotated[
        list[str] | None,
        typer.Option(help="Such as ner=2. May be repeated.", metavar="TASK=WEIGHT"),
    ] = None,
    adversarial: Annotated[
        float | None, typer.Option(help="FGM on the embeddings; 0 for none.", metavar="EPS")
    ] = None,
    miss_cost: Annotated[
        float | None, typer.Option(help="Above 0, NER gives up precision for recall.")
    ] = None,
    patience: Annotated[
        int | None, typer.Option(help="Stop after this many epochs with no gain; 0 for never.")
    ] = None,
    dev_share: Annotated[
        float, typer.Option(help="The share held out for heads with no --dev.")
    ] = 0.1,
    device: Device = None,
    precision: Annotated[
        str | None,
        typer.Option(help="float32 or bfloat16. Default: bfloat16 on a GPU that has it."),
    ] = None,
    format: Format = None,
    encoding: Encoding = None,
    columns: Columns = None,
    labels: Labels = None,
) -> None:
    """Train a tagger for NER, word segmentation or POS.

    Where an option shows no default, the encoder has its own.
    """
    from chaincrf.tagger import Tagger

    try:
        Tagger.train(
            files or (),
            out,
            dev=dev or (),
            tasks=task or (),
            resume=resume,
            overwrite=overwrite,
            progress=True,
            encoder=encoder,
            unit=unit,
            # A stopped run knows a file as `Path` spells it, which would spoil a name on Windows.
            vectors=Path(vectors) if vectors and Path(vectors).exists() else vectors,
            lexicon=lexicon,
            teacher=teacher,
            unlabelled=unlabelled or (),
            init_from=init_from,
            dropout=dropout,
            epochs=epochs,
            batch_size=batch_size,
            seed=seed,
            lr=lr,
            head_lr=head_lr,
            crf_lr_multiplier=crf_lr_multiplier,
            loss_weights=dict(map(_task_and_weight, loss_weight or ())),
            adversarial=adversarial,
            miss_cost=miss_cost,
            patience=patience,
            dev_share=dev_share,
            device=device,
            precision=precision,
            format=format,
            encoding=encoding,
            columns=columns,
            labels=labels,
        )
    except KeyboardInterrupt:
        print("\ninterrupted: the same command with --resume goes on from here", file=sys.stderr)
        raise typer.Exit(130) from None
