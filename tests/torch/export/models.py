"""A small model that asks a constrained CRF everything, and batches of any size for it."""

import torch
from torch import nn

from chaincrf import CRF, LinearChain, TagSet

BIO = TagSet(["O", "B-X", "I-X", "B-Y", "I-Y"])


def kl(crf, emissions, tags, mask):
    return crf.distribution(emissions, mask).kl(crf.distribution(emissions.sin(), mask))


def varying(crf, emissions, tags, mask):
    """Every query, on transitions that vary and on some that vary by row alone."""
    extra = emissions[..., None] * emissions[:, :, None].cos()
    chain = crf.distribution(emissions, mask, extra_transitions=extra)
    other = LinearChain(emissions, extra[:, :1], end=crf.end_transitions, mask=mask)
    best = chain.top_k(2).tags
    by_row = chain.log_prob(tags) + other.log_prob(best).sum(1) + chain.entropy() + chain.kl(other)
    return by_row[:, None, None] / 10 + chain.marginals() + other.log_marginals().exp()


def rare_arguments(crf, emissions, tags, mask):
    """Masks of integers, `allowed`, two precisions, and the tags around a span."""
    allowed = tags[..., None] >= torch.arange(len(BIO))
    chain = crf.distribution(emissions, mask.long(), allowed=allowed)
    other = LinearChain(emissions.double(), crf.transitions, mask=mask.float())
    sides = allowed[:1, 0]
    span = other.span_log_probs(tags.int(), torch.tensor([[0, 1, 2]]), before=sides, after=sides)
    return chain.kl(other) + chain.log_partition() + span


LOSSES = {
    "forward": lambda crf, e, tags, mask: crf(e, tags, mask),
    "forward none": lambda crf, e, tags, mask: crf(e, tags, mask, "none"),
    "loss": lambda crf, e, tags, mask: crf.loss(e, tags.where(mask, -100)),
    "loss with cost": lambda crf, e, tags, mask: crf.loss(
        e,
        tags,
        mask,
        reduction="token_mean",
        cost=1 - torch.eye(len(BIO)),
        sample_weight=mask.sum(1),
    ),
    "partial_loss": lambda crf, e, tags, mask: crf.partial_loss(
        e, tags[..., None] >= torch.arange(len(BIO)), mask
    ),
    "log_prob": lambda crf, e, tags, mask: crf.distribution(e, mask).log_prob(tags[:, None]),
    "marginals": lambda crf, e, tags, mask: crf.distribution(e, mask).marginals(),
    "entropy": lambda crf, e, tags, mask: crf.distribution(e, mask).entropy(),
    "kl": kl,
    "log_marginals": lambda crf, e, tags, mask: crf.distribution(e, mask).log_marginals().exp(),
    "pair_marginals": lambda crf, e, tags, mask: crf.distribution(e, mask).pair_marginals(),
    "span_log_probs": lambda crf, e, tags, mask: crf.distribution(e, mask).span_log_probs(
        tags, torch.tensor([[0, 0, 2], [1, 1, 2]])
    ),
    "best scores": lambda crf, e, tags, mask: crf.distribution(e, mask).top_k(2).scores,
    "varying": varying,
    "rare arguments": rare_arguments,
}
SEARCHES = {
    "viterbi": lambda crf, e, tags, mask: tuple(crf.distribution(e, mask).viterbi()),
    "top_k": lambda crf, e, tags, mask: tuple(crf.distribution(e, mask).top_k(3)),
}


class Model(nn.Module):
    def __init__(self, query):
        super().__init__()
        torch.manual_seed(0)
        self.query = query
        self.linear = nn.Linear(3, len(BIO))
        self.crf = CRF(len(BIO), batch_first=True, constraints=BIO)

    def forward(self, features, tags, mask):
        return self.query(self.crf, self.linear(features), tags, mask)


def batch(rows, length):
    """Features, tags that no hole can make illegal, and a mask with holes."""
    mask = torch.rand(rows, length) > 0.3
    mask[:, 0] = True
    tags = torch.tensor([0, 1, 3])[torch.randint(3, (rows, length))]
    return torch.randn(rows, length, 3), tags, mask


def with_gradients(model, inputs):
    """The result, and the gradients of a function of it that weighs its entries unevenly."""
    result = model(*inputs)
    if not isinstance(result, torch.Tensor) or not result.requires_grad:
        return result
    names, parameters = zip(*sorted(model.named_parameters()), strict=True)
    assert len(names) == 5
    return result, torch.autograd.grad(result.pow(2).sum(), parameters)
