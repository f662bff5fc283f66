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
from chaincrf.tagger.text.tag_sets import TOUCHING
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
    types: dict[str, list[_Source]] = {}
    for type_ in dict.fromkeys(span.type for span in spans):
        types[type_] = _places(tagset, type_)
        # IOB1 and IOE1 spell a span otherwise where it touches another of its type.
        touching = _places(tagset, type_, touching=True)
        if touching != types[type_] and any(label for label, _ in touching):
            types[type_ + TOUCHING] = touching
    sources = [source for places in types.values() for source in places]
    if unit == "char" and list(types) == [""] and outside is None:
        return "cws", [], sources
    return "ner", list(types), [_Source(outside), *sources]


def _places(tagset: TagSet, type_: str, *, touching: bool = False) -> list[_Source]:
    """The labels of a type's four places in a span. None where it has no span that long."""
    labels: dict[int, str] = {}
    shapes = [SINGLE], [BEGIN, END], [BEGIN, MIDDLE, END]
    for places in shapes[:1] if tagset.scheme == "none" else shapes:
        size, count = len(places), 3 if touching else 1
        with suppress(InputError):
            spans = [(start, start + size, type_) for start in range(0, count * size, size)]
            middle = tagset.tags(spans, count * size)[count // 2 * size :][:size]
            labels.update(zip(places, middle, strict=True))
    return [_Source(labels.get(place), place in (END, SINGLE)) for place in range(4)]


def _head_weights(folder: Path) -> list[torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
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
    may_follow, may_start, may_end = (torch.tensor(x)[index] for x in tagset.allowed_moves())
    may_follow = may_follow[:, index] & exists & exists[:, None]
    # After a span's end, a label that would be read as going on with that span cannot follow.
    ends = [source.ends_span for source in sources]
    may_follow[ends] &= torch.tensor([tagset.borders(x, x)[1] for x in index])[ends][:, index]
    head.projection.linear.weight.copy_(weight[index])
    head.projection.linear.bias.copy_(bias[index])
    head.crf.transitions.copy_(transitions[index][:, index].where(may_follow, _NEVER))
    head.crf.start_transitions.copy_(start[index].where(may_start & exists, _NEVER))
    head.crf.end_transitions.copy_(end[index].where(may_end, _NEVER))
