"""Taking out huge scores that change no probability."""

from torch import Tensor

from chaincrf.torch.interface import Chain, constrained_scores

_HUGE = 1024.0


def lower_huge(scores: Tensor, *dims: int) -> Tensor:
    """Take out a huge maximum over `dims`. Ordinary scores are left as they are, unrounded."""
    peak = scores.detach().amax(dims, keepdim=True).nan_to_num(0.0, 0.0, 0.0)
    return scores - peak.where(peak.abs() > _HUGE, 0)


def level(chain: Chain) -> Chain:
    """The same distribution, less any huge score that all the tags of a step share.

    The kernels do this for themselves. It is for sums and differences taken outside them, where
    such a score would swallow the rest.
    """
    emissions, transitions, start, end = constrained_scores(chain)
    parts = lower_huge(transitions, 0, 1), lower_huge(start, 0), lower_huge(end, 0)
    return Chain(lower_huge(emissions, 2), *parts, chain.mask, chain.constraints)
