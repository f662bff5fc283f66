"""Tags raw text of any length. The encoder reads windows, and the CRF the whole text."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.pipelines.base import ChunkPipeline

from chaincrf.errors import InputError
from chaincrf.hf.config import CRFConfig, unit_of
from chaincrf.hf.reader import Reader, as_words
from chaincrf.text import subwords
from chaincrf.text.tokens import count_unspaced, is_unspaced, split_characters, tokenize


# Not a tuple, which the base class would take apart in search of tensors.
@dataclass(frozen=True)
class _Text:
    text: str
    units: Sequence[subwords.Offsets]
    """The words or characters that get a tag each."""


class CRFPipeline(ChunkPipeline):
    """The token classification pipeline for a `CRFForTokenClassification`.

    Each entity is a dict of `entity_group`, `score`, `word`, `start` and `end`. The score is the
    probability of exactly that entity, and `word` is `text[start:end]`. With tags that form no
    spans, such as POS, each word is an entity.

    Args:
        max_length: the pieces in a window, with the special tokens. By default the model's limit,
            up to 512.

    Options, here or in a call:
        stride: the least overlap of two windows, in pieces. A quarter of a window by default.
        batch_size: the windows in one pass of the model.
        ignore_labels: the groups to leave out. `["O"]` by default.
        is_split_into_words: whether each text is a list of words.
        delimiter: `start` and `end` then count in the words joined by this, a space by default.
    """

    _load_tokenizer: Any = True
    _load_processor: Any = False
    _load_image_processor: Any = False
    _load_video_processor: Any = False
    _load_feature_extractor: Any = False

    def __init__(
        self, model: Any, tokenizer: Any = None, *, max_length: int | None = None, **kwargs: Any
    ) -> None:
        if not isinstance(getattr(model, "config", None), CRFConfig):
            raise InputError(
                f"CRFPipeline needs a CRFForTokenClassification, got a {type(model).__name__}"
            )
        if tokenizer is None:
            raise InputError("CRFPipeline needs the model's tokenizer")
        self._reader = Reader(model, tokenizer, max_length)
        super().__init__(model, tokenizer, **kwargs)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        options = {name: value for name, value in options.items() if value is not None}
        strategy = options.pop("aggregation_strategy", "first")
        if strategy not in ("first", "simple"):
            raise InputError(
                f"aggregation_strategy={strategy!r} does not apply: the CRF tags whole words, and "
                "their scheme groups them. Leave it out"
            )
        if not 0 <= options.get("stride", 0) < self._reader.room:
            raise InputError(
                f"stride must be from 0 to {self._reader.room - 1}, got {options['stride']}"
            )
        if isinstance(ignored := options.pop("ignore_labels", None), str):
            raise InputError(f"ignore_labels must be a list, as in [{ignored!r}]")
        splitting = ("stride", "is_split_into_words", "delimiter")
        before = {name: options.pop(name) for name in splitting if name in options}
        after = {} if ignored is None else {"ignore_labels": ignored}
        options.pop("local_files_only", None)  # pipeline() uses it, and passes it on too.
        if options:
            raise TypeError(f"CRFPipeline has no option {', '.join(options)}")
        return before, {}, after

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """A list of entities for a text, or one such list for each of several texts."""
        if isinstance(inputs, list | tuple):
            if not inputs:
                return []
            split = (self._preprocess_params | kwargs).get("is_split_into_words")
            inputs = [inputs] if split and isinstance(inputs[0], str) else list(inputs)
        return super().__call__(inputs, *args, **kwargs)  # type: ignore[no-untyped-call]

    def preprocess(  # type: ignore[override]
        self,
        text: Any,
        stride: int | None = None,
        is_split_into_words: bool = False,
        delimiter: str = " ",
    ) -> Iterator[dict[str, Any]]:
        source = self._split(text, is_split_into_words, delimiter)
        ids, words = self._reader.pieces([source.text[a:b] for a, b in source.units])
        rows = self._reader.windows(ids, words, stride)
        for row in rows:
            tensors = {name: torch.tensor([values]) for name, values in row.items()}
            yield {**tensors, "source": source, "is_last": row is rows[-1]}

    def _split(self, text: Any, is_split_into_words: bool, delimiter: str) -> _Text:
        by_character = unit_of(self.model.config) == "char"
        if is_split_into_words:
            text, offsets = subwords.join(as_words(text), delimiter)
            lead = len(delimiter)
            units = [(start - lead, stop - lead) for start, stop in offsets]
            if by_character:
                units = [(at, at + 1) for start, stop in units for at in range(start, stop)]
            return _Text(text[lead:], units)
        if not isinstance(text, str):
            raise InputError(
                f"a text must be a string, got {text!r:.80}. For a list of words, pass "
                "is_split_into_words=True"
            )
        if by_character:
            return _Text(text, split_characters(text))
        if is_unspaced(text) and count_unspaced(text) > 1:
            raise InputError(
                f"this model tags words, and cannot find them in unspaced text like {text[:20]!r}. "
                "Pass a list of words with is_split_into_words=True. For raw text, train with "
                "unit='char', or pass that to from_pretrained if the words were single characters"
            )
        return _Text(text, tokenize(text))

    def _forward(self, inputs: dict[str, Any]) -> dict[str, Any]:  # type: ignore[override]
        names = ("input_ids", "attention_mask", "word_mask", "word_of_piece")
        tensors = {name: inputs[name] for name in names if name in inputs}
        # A model that comes straight from Trainer is still in training mode, with dropout.
        training = [module for module in self.model.modules() if module.training]
        try:
            for module in training:
                module.training = False
            logits = self.model(**tensors, return_dict=True).logits
        finally:
            for module in training:
                module.training = True
        return {**inputs, "logits": logits}

    def postprocess(  # type: ignore[override]
        self, windows: list[dict[str, Any]], ignore_labels: Collection[str] = ("O",)
    ) -> list[dict[str, Any]]:
        text, units = windows[0]["source"].text, windows[0]["source"].units
        emissions = torch.cat([window["logits"][window["word_mask"] != 0] for window in windows])
        entities = []
        for first, stop, group, score in self._decode(emissions):
            if group not in ignore_labels:
                start, end = units[first][0], units[stop - 1][1]
                place = {"word": text[start:end], "start": start, "end": end}
                entities.append({"entity_group": group, "score": score, **place})
        return entities

    @torch.no_grad()
    def _decode(self, emissions: Tensor) -> list[tuple[int, int, str, float]]:
        """The spans of the best path over one text's emissions (L, T), with their probabilities."""
        model: Any = self.model
        device = model.crf.transitions.device
        chain = model.crf.distribution(emissions[None].to(device))
        tags, scores = chain.viterbi()
        if not scores.isfinite().all():
            raise InputError(
                "the model gives this text no path with a finite score: its weights have diverged, "
                f"or {model.tagset!r} cannot spell a text of {len(emissions)} words"
            )
        path = tags[0].tolist()
        spans = model.tagset.spans(path)
        if not spans:
            return []
        ends = [(path[start], path[stop - 1]) for start, stop, _ in spans]
        borders = {pair: model.tagset.borders(*pair) for pair in set(ends)}
        before, after = torch.tensor([borders[pair] for pair in ends], device=device).unbind(1)
        bounds = torch.tensor([(0, start, stop) for start, stop, _ in spans], device=device)
        log_probs = chain.span_log_probs(tags, bounds, before=before, after=after)
        return [(*span, p) for span, p in zip(spans, log_probs.exp().tolist(), strict=True)]
