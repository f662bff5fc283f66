"""Finds the positions of a batch that the CRF runs over, and checks the labels against them."""

from torch import Tensor

from chaincrf.errors import InputError
from chaincrf.torch.chains import may_read_values
from chaincrf.torch.compat import is_traced

IGNORED = -100


def chain_mask(attention: Tensor | None, labels: Tensor | None, words: Tensor | None) -> Tensor:
    """(B, L) bool: the positions that the CRF runs over."""
    if words is not None:
        mask = words != 0
    elif labels is not None:
        mask = labels != IGNORED
    else:
        raise InputError(
            "the CRF runs over the first sub-word of each word, and needs word_mask or labels to "
            "know which those are. WordAligner makes word_mask. For raw text, pass "
            "pipeline_class=chaincrf.hf.CRFPipeline to pipeline(): the stock one skips Viterbi"
        )
    if attention is None or attention.dim() != 2:
        attention = None
    elif attention.is_floating_point() and _largest(attention) <= 0:
        raise InputError(
            "attention_mask has no value above 0, like an additive attention mask. It must be 1 "
            "at the text and 0 at the padding"
        )
    for name, other in (("labels", labels), ("attention_mask", attention)):
        if other is not None and other.shape != mask.shape:
            raise InputError(
                f"{name} has shape {tuple(other.shape)}, but "
                f"{'labels' if words is None else 'word_mask'} has {tuple(mask.shape)}: each needs "
                "one value for every sub-word, as WordAligner and CRFCollator give them"
            )
    return mask if attention is None else mask & (attention != 0)


def numbers_windows(attention: Tensor | None) -> bool:
    """Whether an attention mask numbers the windows of a long text, as `WordAligner` does."""
    return attention is not None and attention.dim() == 2 and _largest(attention) > 1


def _largest(mask: Tensor) -> float:
    """The mask's largest value, or 1 where its values cannot be read, as under a compiler."""
    return 1 if is_traced(mask) or not may_read_values(mask) else mask.max().item()


def check_labels(labels: Tensor, mask: Tensor, *, counted: bool) -> None:
    """Raise if a word has no label or, when `Trainer` has `counted` them, a non-word has one."""
    labelled = labels != IGNORED
    odd = labelled != mask if counted else mask & ~labelled
    if not odd.any():
        return
    row, position = odd.nonzero()[0].tolist()
    where = f"row {row}, position {position}"
    if mask[row, position]:
        raise InputError(
            f"word_mask is on at {where}, but the label is -100. Give the word a tag, or turn "
            "word_mask off to cut it out of the chain"
        )
    raise InputError(
        f"the label at {where} is off the chain, yet num_items_in_batch counts it as a word. Set "
        "the labels to -100 wherever word_mask or attention_mask is off, as CRFCollator does"
    )
