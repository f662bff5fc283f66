"""The options of reading, scoring, tagging and training, each declared once.

A declaration gives the keyword in Python, the command's flag, the check of its value and the help
of both. In a help text, `name` stands for another option. None is the same as leaving one out.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, TypedDict

from chaincrf.keywords import Option, PathName

# `chaincrf --help` imports this file, and must not wait for these.
if TYPE_CHECKING:
    from chaincrf.corpus.spec import Labels
    from chaincrf.tagger.api import Tagger
    from chaincrf.tagger.datasets import Files
    from chaincrf.tagger.network.devices import Device
    from chaincrf.tagger.terms.sources import WordList

MAX_TOP_K = 1000
"""Decoding holds k paths for each position and tag of a batch."""

_FROM_0, _FROM_1 = {"at least": 0}, {"at least": 1}


class ReadingOptions(TypedDict, total=False):
    """How to read labelled files. What they leave open is guessed."""

    format: Annotated[
        str | None,
        Option(
            "The files' format: conll, conllu, csv, tsv, json, jsonl, parquet, arrow, xlsx, "
            "segmented, tagged (word/TAG), markup, xml, brat, webanno, pubtator, bars or paired."
        ),
    ]
    encoding: Annotated[str | None, Option("The files' encoding, such as gb18030 or big5hkscs.")]
    delimiter: Annotated[
        str | None, Option("What parts the columns: tab, space, wide-space or a character.")
    ]
    skip_lines: Annotated[
        int | None,
        Option(
            "Lines above the data, of which the last is the header.", None, _FROM_0, metavar="N"
        ),
    ]
    columns: Annotated[
        str | None,
        Option(
            "What each column or key holds, in order (token,pos,_,ner) or by number, name or "
            "dotted key (token=2,ner=Tag). The model reads each column with the role feature."
        ),
    ]
    sentence_end: Annotated[
        str | None,
        Option("What ends a sentence: blank, two-blanks, row, or a word.", metavar="WORD"),
    ]
    spans: Annotated[
        str | None,
        Option(
            "The parts of a span, in order (type,start,end) or by key (start=from,end=to,"
            "type=kind). For markup, a marked span: <TYPE>TEXT</TYPE>."
        ),
    ]
    offsets: Annotated[
        str | None,
        Option(
            "What spans count: characters, tokens, utf-16, bytes, graphemes, composed or "
            "crlf-as-one. For inclusive ends, as in tokens,inclusive."
        ),
    ]
    scheme: Annotated[
        str | None,
        Option("The entity tags: BIO, IOB1, BIOES, BILOU, BMES, IO, single, GROBID or brackets."),
    ]
    strip: Annotated[
        str | None, Option("A regular expression to cut from each token.", metavar="PATTERN")
    ]
    labels: Annotated[
        "Labels | None",
        Option("The names of integer tags: O,B-PER,I-PER or a file with one a line."),
    ]
    flat: Annotated[bool, Option("Keep only the outermost entities.", False)]


class ScoringOptions(TypedDict, total=False):
    strict: Annotated[bool, Option("Leave out spans with an illegal move.", False)]
    relaxed: Annotated[bool, Option("Also score entities by overlap and by boundary.", False)]
    report: Annotated[PathName | None, Option("Write an HTML report.", metavar="FILE")]


class EvaluationOptions(ScoringOptions, ReadingOptions, total=False):
    pretokenized: Annotated[bool, Option("Give a character model the files' words.", False)]
    against: Annotated[
        "Tagger | PathName | None", Option("Another model to compare with.", metavar="MODEL")
    ]


class DeviceOptions(TypedDict, total=False):
    device: Annotated[
        "Device",
        Option("Such as cpu or cuda:1. Default: a GPU; but built-in encoders tag on the CPU."),
    ]


class TaggingOptions(TypedDict, total=False):
    pretokenized: Annotated[bool, Option("White space separates the words.", False)]
    dictionary: Annotated[
        "WordList | None", Option("Words for the segmenter to keep whole.", metavar="FILE")
    ]
    force_dictionary: Annotated[bool, Option("Every match of the dictionary is a word.", False)]
    top_k: Annotated[
        int | None,
        Option(
            "Add each head's K most probable results.",
            bounds={"at least": 1, "at most": MAX_TOP_K},
            metavar="K",
        ),
    ]
    tasks: Annotated[
        str | Iterable[str] | None,
        Option("Run only these heads: ner, cws or pos.", metavar="NAME", repeats=True),
    ]
    lexicon: Annotated[
        "WordList | None", Option("Terms in place of those used in training.", metavar="FILE")
    ]
    entities: Annotated[
        "WordList | None", Option("Terms with types, to be found as entities.", metavar="FILE")
    ]
    min_score: Annotated[
        float | None,
        Option("Leave out entities that score less.", bounds={"at least": 0, "at most": 1}),
    ]
    entropy: Annotated[bool, Option("Add how unsure each head is of the text, in nats.", False)]


class _ExportOptions(TypedDict, total=False):
    dev: Annotated[
        "Files", Option("A labelled file to try int8 on.", (), metavar="FILE", repeats=True)
    ]
    precision: Annotated[
        str | None,
        Option(
            "Default: int8 if no head loses over 0.3 F1 on `dev`, and otherwise float32.",
            choices=("float32", "int8"),
        ),
    ]


class ExportOptions(_ExportOptions, ReadingOptions, total=False):
    pass


class ModelOptions(TypedDict, total=False):
    """The options that a run records, and that must be the same when it is resumed."""

    tasks: Annotated[
        str | Iterable[str],
        Option("ner, cws or pos. Default: from the files.", (), metavar="NAME", repeats=True),
    ]
    encoder: Annotated[
        PathName | None,
        Option("bilstm (the default), cnn, linear, or a Hugging Face name or folder."),
    ]
    layers: Annotated[
        int | None, Option("Keep only a pretrained encoder's first N layers.", bounds=_FROM_1)
    ]
    unit: Annotated[
        str | None, Option("What gets a tag. Default: from the script.", choices=("char", "word"))
    ]
    vectors: Annotated[
        PathName | None, Option("A word2vec or GloVe text file, or a Hugging Face name or folder.")
    ]
    lexicon: Annotated["WordList | None", Option("Terms for the model to weigh.", metavar="FILE")]
    teacher: Annotated[PathName | None, Option("A model to distil into this one.", metavar="DIR")]
    init_from: Annotated[PathName | None, Option("An earlier model to start from.", metavar="DIR")]
    dropout: Annotated[
        float | None, Option("The encoder's dropout.", bounds={"at least": 0, "below": 1})
    ]
    epochs: Annotated[int | None, Option("Passes over the data, at most.", bounds=_FROM_1)]
    batch_size: Annotated[
        int | None, Option("Sentences a step, over all processes.", bounds=_FROM_1)
    ]
    seed: Annotated[
        int, Option("The same seed gives the same model.", 0, {"at least": 0, "below": 2**63})
    ]
    lr: Annotated[float | None, Option("The encoder's peak learning rate.", bounds=_FROM_0)]
    head_lr: Annotated[float | None, Option("The heads' peak learning rate.", bounds={"above": 0})]
    crf_lr_multiplier: Annotated[
        float | None,
        Option("The CRFs' learning rate, as a multiple of the heads'.", bounds=_FROM_0),
    ]
    loss_weights: Annotated[
        Mapping[str, float] | None,
        Option("The weight of a head's loss.", metavar="TASK=WEIGHT", repeats=True),
    ]
    adversarial: Annotated[
        float | None, Option("FGM on the embeddings; 0 for none.", bounds=_FROM_0, metavar="EPS")
    ]
    miss_cost: Annotated[
        float | None, Option("Above 0, NER gives up precision for recall.", bounds=_FROM_0)
    ]
    patience: Annotated[
        int | None, Option("Stop after this many epochs with no gain; 0 for never.", bounds=_FROM_0)
    ]
    dev_share: Annotated[
        float, Option("The share held out for heads with no `dev`.", 0.1, {"above": 0, "below": 1})
    ]
    precision: Annotated[
        str | None,
        Option("Default: bfloat16 on a GPU that has it.", choices=("float32", "bfloat16")),
    ]


class _RunOptions(TypedDict, total=False):
    dev: Annotated[
        "Files", Option("A file that picks the best epoch.", (), metavar="FILE", repeats=True)
    ]
    unlabelled: Annotated[
        "Files | Iterable[str]",
        Option("Raw text for `teacher` or `vectors`.", (), metavar="FILE", repeats=True),
    ]
    resume: Annotated[bool, Option("Go on with a stopped run.", False)]
    overwrite: Annotated[bool, Option("Replace the model in the folder.", False)]


class TrainingOptions(_RunOptions, ModelOptions, DeviceOptions, ReadingOptions, total=False):
    """An option whose default is None gets its value from the encoder and the data."""
