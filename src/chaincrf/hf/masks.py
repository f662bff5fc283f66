"""Which positions of a batch the CRF runs over, and whether the labels agree."""

from torch import Tensor

from chaincrf.errors import InputError
from chaincrf.torch.misuse import check_mask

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
    if attention is not None and attention.dim() != 2:
        attention = None
    if attention is not None and attention.is_floating_point():
        check_mask(attention, None, 0, {})
    for name, other in (("labels", labels), ("attention_mask", attention)):
        if other is not None and other.shape != mask.shape:
            raise InputError(
                f"{name} has shape {tuple(other.shape)}, but "
                f"{'labels' if words is None else 'word_mask'} has {tuple(mask.shape)}: each needs "
                "one value for every sub-word, as WordAligner and CRFCollator give them"
            )
    return mask if attention is None else mask & (attention != 0)


def check_labels(labels: Tensor, mask: Tensor, counted: bool) -> None:
    """Each word needs a label. If `Trainer` has `counted` the labels, each must be a word's."""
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
