"""`chaincrf train`"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from chaincrf.cli._corpus_options import Columns, Encoding, Format, Labels


def _model(help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Model", **more)


def _tuning(help: str, *names: str, **more: Any) -> Any:
    panel = "Training (each encoder has its own defaults)"
    return typer.Option(*names, help=help, rich_help_panel=panel, **more)


def command(
    files: Annotated[
        list[str],
        typer.Argument(
            help="Labelled files. Each trains the heads that it has labels for, or those named "
            "after it, as in news.conllu:cws,pos.",
            metavar="FILE",
        ),
    ],
    out: Annotated[Path, typer.Option(help="The model's folder.", metavar="DIR")],
    dev: Annotated[
        list[str] | None,
        typer.Option(help="A file that picks the best epoch. May be repeated.", metavar="FILE"),
    ] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(help="ner, cws or pos. Repeat it to train jointly. Default: from the files."),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with a stopped run.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the model in the folder.")
    ] = False,
    encoder: Annotated[
        str | None, _model("bilstm (the default), cnn, or a Hugging Face name or folder.")
    ] = None,
    unit: Annotated[str | None, _model("char or word. Default: from the script.")] = None,
    vectors: Annotated[Path | None, _model("A word2vec or GloVe text file.")] = None,
    init_from: Annotated[Path | None, _model("An earlier model to start from.")] = None,
    dropout: Annotated[float | None, _model("The encoder's dropout; 0 for no noise.")] = None,
    epochs: Annotated[int | None, _tuning("Passes over the data, at most.")] = None,
    batch_size: Annotated[int | None, _tuning("Sentences a step, over all processes.")] = None,
    seed: Annotated[int, _tuning("The same seed gives the same model.")] = 0,
    lr: Annotated[float | None, _tuning("The encoder's peak learning rate.")] = None,
    head_lr: Annotated[float | None, _tuning("The heads' peak learning rate.")] = None,
    crf_lr_multiplier: Annotated[
        float | None, _tuning("The CRFs' learning rate, as a multiple of the heads'.")
    ] = None,
    loss_weight: Annotated[
        list[str] | None, _tuning("Such as ner=2. May be repeated.", metavar="TASK=WEIGHT")
    ] = None,
    adversarial: Annotated[
        float | None, _tuning("FGM on the embeddings; 0 for none.", metavar="EPS")
    ] = None,
    miss_cost: Annotated[
        float | None, _tuning("Above 0, NER gives up precision for recall.")
    ] = None,
    patience: Annotated[
        int | None, _tuning("Stop after this many epochs with no gain; 0 for never.")
    ] = None,
    dev_share: Annotated[float, _tuning("The share held out for heads with no --dev.")] = 0.1,
    device: Annotated[str | None, _tuning("Such as cpu or cuda:1. Default: a GPU, if any.")] = None,
    precision: Annotated[
        str | None, _tuning("float32 or bfloat16. Default: bfloat16 on a GPU that has it.")
    ] = None,
    format: Format = None,
    encoding: Encoding = None,
    columns: Columns = None,
    labels: Labels = None,
) -> None:
    """Train a tagger for NER, word segmentation or POS, or for several at once."""
    from chaincrf.tagger import Tagger
    from chaincrf.tagger.options import parse_loss_weights

    try:
        Tagger.train(
            files,
            out,
            dev=dev or (),
            tasks=task or (),
            resume=resume,
            overwrite=overwrite,
            progress=True,
            encoder=encoder,
            unit=unit,
            vectors=vectors,
            init_from=init_from,
            dropout=dropout,
            epochs=epochs,
            batch_size=batch_size,
            seed=seed,
            lr=lr,
            head_lr=head_lr,
            crf_lr_multiplier=crf_lr_multiplier,
            loss_weights=parse_loss_weights(loss_weight or ()),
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
