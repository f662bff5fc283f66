"""From aligned sentences to a padded batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DataCollatorForTokenClassification

from chaincrf.errors import InputError
from chaincrf.hf.masks import IGNORED
from chaincrf.hf.pooling import NO_WORD

_PADDING = {"word_mask": 0, "word_of_piece": NO_WORD}


class CRFCollator:
    """Pads the outputs of `WordAligner` into a batch, on the tokenizer's padding side.

    Labels become -100 wherever a mask is off, so that `Trainer` counts only words.
    """

    def __init__(self, tokenizer: Any, *, pad_to_multiple_of: int | None = None) -> None:
        # Trainer saves a collator's tokenizer with the model, if it is given no other.
        self.tokenizer = tokenizer
        self._pad = DataCollatorForTokenClassification(
            tokenizer, pad_to_multiple_of=pad_to_multiple_of
        )

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """A dict of tensors from a list of examples."""
        _check(examples)
        rest = [{k: v for k, v in example.items() if k not in _PADDING} for example in examples]
        batch = dict(self._pad(rest))
        for name in (name for name in _PADDING if name in examples[0]):
            batch[name] = torch.full_like(batch["input_ids"], _PADDING[name])
            for row, example in zip(batch[name], examples, strict=True):
                own = example[name]
                if isinstance(own, list):  # A tokenizer's word_ids() has None at special tokens.
                    own = [_PADDING[name] if value is None else value for value in own]
                start = len(row) - len(own) if self.tokenizer.padding_side == "left" else 0
                row[start : start + len(own)] = torch.as_tensor(own)
        if "word_mask" in batch:
            batch["word_mask"] = batch["word_mask"] != 0
        if "labels" in batch:
            for name in {"attention_mask", "word_mask"} & {*batch}:
                batch["labels"] = batch["labels"].masked_fill(batch[name] == 0, IGNORED)
        return batch


def _check(examples: Sequence[Mapping[str, Any]]) -> None:
    for name in ("labels", *_PADDING):
        having = [example for example in examples if name in example]
        # The stock collator goes by the first example, and would drop the others' labels.
        if 0 < len(having) < len(examples):
            raise InputError(
                f"only {len(having)} of the batch's {len(examples)} examples have {name}"
            )
        for example in having:
            if len(example[name]) != len(example["input_ids"]):
                raise InputError(
                    f"an example has {len(example[name])} values in {name} for "
                    f"{len(example['input_ids'])} sub-words. WordAligner gives one for each"
                )
