"""Reads a model that `chaincrf.hf` saved as a tagger's `Model`, which gives the same tags.

The tagger's spans are always in BIOES. Each of those tags takes the weights of the label that the
model's own scheme has in its place, so each path keeps its score.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open

from chaincrf.errors import InputError
from chaincrf.hf.config import tagset_of
from chaincrf.hf.encoder import read_config
from chaincrf.tagger.network.encoders.pretrained import PretrainedEncoder
from chaincrf.tagger.network.heads import Head
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.text.allowed_tags import BEGIN, END, MIDDLE, SINGLE
from chaincrf.tagger.text.passages import Passages
from chaincrf.tagger.text.rules import TextRules
from chaincrf.tags.schemes import TagSet

_NEVER = -1e4
"""The score of a move that the model's labels cannot spell. An entity list may force one."""
_HEAD = (
    "classifier.weight", "classifier.bias", "crf.transitions", "crf.start_transitions",
    "crf.end_transitions",
)  # fmt: skip
_WHOLE_TEXTS = Passages(longest=32768, size=32768, kept="\t\n", crossed="\t\n")


class _Source(NamedTuple):
    """Where one of the tagger's tags gets its weights."""

    label: str | None
    ends_span: bool = True


def load_hf_model(folder: Path) -> Model:
    """The folder's model, on the CPU and in evaluation mode."""
    config = read_config(str(folder))
    tagset = tagset_of(config)
    task, labels, sources = _head_of(tagset, config.unit)
    # Building draws initial weights, which must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        encoder = PretrainedEncoder.build(str(folder), unit=config.unit, pooling=config.pooling)
        model = Model(encoder, config.unit, {task: labels})
    # transformers maps its files, and a process dies if a mapped file is overwritten.
    for weight in encoder.parameters():
        weight.data = weight.data.clone()
    _copy_head(_head_weights(folder), tagset, sources, model.head(task))
    model.passages, model.rules = _WHOLE_TEXTS, TextRules(form=None)
    return model.eval()


def _head_of(tagset: TagSet, unit: str) -> tuple[str, list[str], list[_Source]]:
    """The task that the labels are for, its head's labels, and the source of each of its tags."""
    if tagset.scheme == "none" and unit == "word":
        return "pos", list(tagset.labels), list(map(_Source, tagset.labels))
    outside = "O" if tagset.scheme == "none" and "O" in tagset.labels else None
    with suppress(InputError):
        (outside,) = tagset.tags([], 1)
    spans = (span for label in tagset.labels if label != outside for span in tagset.spans([label]))
    types = list(dict.fromkeys(span.type for span in spans))
    sources = [source for type_ in types for source in _places(tagset, type_)]
    if unit == "char" and types == [""] and outside is None:
        return "cws", [], sources
    return "ner", types, [_Source(outside), *sources]


def _places(tagset: TagSet, type_: str) -> list[_Source]:
    """The labels of a type's four places in a span. None where it has no span that long."""
    labels: dict[int, str] = {}
    shapes = [SINGLE], [BEGIN, END], [BEGIN, MIDDLE, END]
    for places in shapes[:1] if tagset.scheme == "none" else shapes:
        with suppress(InputError):
            spelt = tagset.tags([(0, len(places), type_)], len(places))
            labels.update(zip(places, spelt, strict=True))
    try:
        touching = tagset.tags([(0, 1, type_), (1, 2, type_)], 2)
    except InputError:
        touching = []
    if len(set(touching)) > 1:
        raise InputError(
            f"A tagger cannot run a model whose scheme is {tagset.scheme}, in which a span's tags "
            "depend on its neighbour. Use chaincrf.hf.CRFPipeline, or train on BIO or BIOES."
        )
    return [_Source(labels.get(place), place in (END, SINGLE)) for place in range(4)]


def _head_weights(folder: Path) -> list[torch.Tensor]:
    found = {}
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            found |= {name: file.get_tensor(name) for name in _HEAD if name in file.keys()}  # noqa: SIM118
    if lacking := [name for name in _HEAD if name not in found]:
        raise InputError(
            f"{folder} has no safetensors file that holds {lacking[0]}. Save the model again, with "
            "save_pretrained."
        )
    return [found[name].float() for name in _HEAD]


@torch.no_grad()
def _copy_head(
    weights: list[torch.Tensor], tagset: TagSet, sources: list[_Source], head: Head
) -> None:
    weight, bias, transitions, start, end = weights
    index = [0 if label is None else tagset.labels.index(label) for label, _ in sources]
    exists = torch.tensor([label is not None for label, _ in sources])
    # Without a B label, as in IO, two spans of one type cannot touch: they would be read as one.
    may_follow = torch.tensor([tagset.borders(tag, tag)[1] for tag in index])[:, index]
    may_follow[[not source.ends_span for source in sources]] = True
    may_follow &= exists & exists[:, None]
    head.projection.linear.weight.copy_(weight[index])
    head.projection.linear.bias.copy_(bias[index])
    head.crf.transitions.copy_(transitions[index][:, index].where(may_follow, _NEVER))
    head.crf.start_transitions.copy_(start[index].where(exists, _NEVER))
    head.crf.end_transitions.copy_(end[index])
