"""Pads aligned sentences into a batch."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import torch
from torch import Tensor
from transformers import DataCollatorForTokenClassification

from chaincrf.errors import InputError
from chaincrf.hf.masks import IGNORED, numbers_windows
from chaincrf.hf.pooling import NO_WORD

_PADDING = {"word_mask": 0, "word_of_piece": NO_WORD}


class CRFCollator:
    """Pads the outputs of `WordAligner` into a batch, on the tokenizer's padding side.

    Each column of lists with "label" in its name, such as `labels` or `pos_labels`, becomes -100
    wherever a mask is off. A batch that holds a long text also gets `window_of_piece`.
    """

    def __init__(self, tokenizer: Any, *, pad_to_multiple_of: int | None = None) -> None:
        # Trainer saves a collator's tokenizer with the model, if it is given no other.
        self.tokenizer = tokenizer
        self._pad = DataCollatorForTokenClassification(
            tokenizer, pad_to_multiple_of=pad_to_multiple_of
        )

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """A dict of tensors from a list of examples."""
        columns = {name: value for example in examples for name, value in example.items()}
        labels = [name for name, value in columns.items() if "label" in name and _is_list(value)]
        padding = {name: value for name, value in _PADDING.items() if name in columns}
        padding |= dict.fromkeys(labels, IGNORED)
        rest = [{k: v for k, v in example.items() if k not in padding} for example in examples]
        batch = dict(self._pad(rest))
        for name, value in padding.items():
            batch[name] = self._pad_column(examples, name, value, batch["input_ids"].shape[1])
        if "word_mask" in batch:
            batch["word_mask"] = batch["word_mask"] != 0
        if numbers_windows(batch.get("attention_mask")):
            # A compiled model cannot read the mask's values, but it does see a further input.
            batch["window_of_piece"] = batch["attention_mask"]
        for mask in batch.keys() & {"attention_mask", "word_mask"}:
            for name in labels:
                batch[name].masked_fill_(batch[mask] == 0, IGNORED)
        return batch

    def _pad_column(
        self, examples: Sequence[Mapping[str, Any]], name: str, padding: int, length: int
    ) -> Tensor:
        if (count := sum(name in example for example in examples)) < len(examples):
            raise InputError(f"only {count} of the batch's {len(examples)} examples have {name}")
        rows = []
        for example in examples:
            given = example[name].tolist() if hasattr(example[name], "tolist") else example[name]
            if len(given) != len(example["input_ids"]):
                raise InputError(
                    f"an example has {len(given)} values in {name} for "
                    f"{len(example['input_ids'])} sub-words. WordAligner gives one for each"
                )
            # A tokenizer's word_ids() has None at special tokens.
            values = [padding if value is None else value for value in given]
            gap = [padding] * (length - len(values))
            rows.append(gap + values if self.tokenizer.padding_side == "left" else values + gap)
        return torch.tensor(rows)


def _is_list(value: Any) -> bool:
    return isinstance(value, Sized) and getattr(value, "ndim", 1) > 0
