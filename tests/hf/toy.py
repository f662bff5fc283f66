"""A few labelled sentences in the tiny encoders' alphabet."""

from transformers import TrainingArguments

from chaincrf import TagSet
from chaincrf.hf import CRFCollator, WordAligner

BIOES = TagSet.for_types(["LOC", "PER"], "BIOES")
NO_DROPOUT = {"classifier_dropout": 0, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
SENTENCES = [
    ("ada saw new york .", [(0, 1, "PER"), (2, 4, "LOC")]),
    ("the river", []),
    ("bo li", [(0, 2, "PER")]),
    ("in 2008 ada left the new inn", [(2, 3, "PER")]),
]


def examples(model, tokenizer):
    align = WordAligner(model, tokenizer)
    rows = [(text.split(), spans) for text, spans in SENTENCES]
    return [align(words, model.tagset.tags(spans, len(words))) for words, spans in rows]


def batch(model, tokenizer):
    return CRFCollator(tokenizer)(examples(model, tokenizer))


def arguments(folder, **options):
    quiet = {"disable_tqdm": True, "save_strategy": "no", "logging_strategy": "no"}
    return TrainingArguments(folder, use_cpu=True, **quiet | options)
