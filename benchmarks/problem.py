"""A batch of scores, and the jobs that the layer's benchmarks time on it."""

from collections.abc import Callable

import torch
import torch_struct
import torchcrf
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from chaincrf import CRF, LinearChain, TagSet

Job = Callable[[], object]


class Problem:
    """Normal emissions, random tags, a mask, and the same fresh weights in both layers."""

    def __init__(self, batch: int, length: int, num_tags: int, ragged: bool = False) -> None:
        torch.manual_seed(0)
        self.name = f"{batch} x {length} x {num_tags}"
        self.emissions = torch.randn(batch, length, num_tags, requires_grad=True)
        self.tags = torch.randint(num_tags, (batch, length))
        lengths = torch.full((batch, 1), length)
        if ragged:
            lengths[1:] = torch.randint(1, length // 2, (batch - 1, 1))
        self.mask = torch.arange(length) < lengths
        self.legal = num_tags**2
        self.crf = CRF(num_tags, batch_first=True)
        self.peer = torchcrf.CRF(num_tags, batch_first=True)
        self.peer.load_state_dict(self.crf.state_dict())

    @classmethod
    def trained(cls, batch: int, length: int, num_tags: int) -> "Problem":
        """Late in training: BIOES constraints, transitions of spread 1.5, confident emissions."""
        p = cls(batch, length, num_tags)
        p.constrain(spread=1.5)
        with torch.no_grad():
            p.emissions.mul_(2).add_(10 * one_hot(p.tags, num_tags))
        return p

    def constrain(self, spread: float = 0.0) -> TagSet:
        """Put the layer under BIOES constraints, and make the tags a path that they allow."""
        tagset = TagSet.for_types([f"T{i}" for i in range(self.crf.num_tags // 4)], "BIOES")
        self.crf = CRF(len(tagset), batch_first=True, constraints=tagset)
        self.legal = sum(map(sum, tagset.allowed_moves()[0]))
        if spread:
            for parameter in self.crf.parameters():
                torch.nn.init.normal_(parameter, std=spread)
        self.peer.load_state_dict(self.crf.state_dict())
        chain = self.crf.distribution(torch.randn_like(self.emissions), self.mask)
        self.tags = chain.sample(1)[:, 0]
        return tagset

    def step(self, loss: Callable[[], Tensor], layer: torch.nn.Module | None = None) -> Job:
        leaves = [self.emissions, *(layer.parameters() if layer else ())]

        def job() -> None:
            for leaf in leaves:
                leaf.grad = None
            loss().backward()

        return job

    def ours(self) -> Job:
        return self.step(lambda: self.crf.loss(self.emissions, self.tags, self.mask), self.crf)

    def pytorch_crf(self) -> Job:
        return self.step(
            lambda: -self.peer(self.emissions, self.tags, self.mask, "mean"), self.peer
        )

    def softmax(self) -> Job:
        return self.step(lambda: cross_entropy(self.emissions.flatten(0, 1), self.tags.flatten()))

    def struct(self) -> torch_struct.LinearChainCRF:
        edges = self.emissions[:, 1:, :, None] + self.crf.transitions.T
        first = edges[:, :1] + (self.emissions[:, 0] + self.crf.start_transitions)[:, None, None]
        last = edges[:, -1:] + self.crf.end_transitions[:, None]
        return torch_struct.LinearChainCRF(torch.cat([first, edges[:, 1:-1], last], 1))

    def decode(self, layer: CRF | torchcrf.CRF) -> Job:
        return torch.no_grad()(lambda: layer.decode(self.emissions, self.mask))


class Varying:
    """Normal emissions, and a matrix of transitions for each step. torch-struct gets their sum
    ready made, in its own layout, and the gold path as its own indicators."""

    def __init__(self, batch: int, length: int, num_tags: int) -> None:
        self.plain = p = Problem(batch, length, num_tags)
        self.transitions = torch.randn(batch, length, num_tags, num_tags, requires_grad=True)
        with torch.no_grad():
            self.edges = self.transitions[:, 1:].mT.contiguous().add_(p.emissions[:, 1:, :, None])
            self.edges[:, 0] += p.emissions[:, :1]
        self.edges.requires_grad_()

    def chain(self) -> LinearChain:
        return LinearChain(self.plain.emissions, self.transitions, mask=self.plain.mask)

    def struct(self) -> torch_struct.LinearChainCRF:
        return torch_struct.LinearChainCRF(self.edges)

    def ours(self) -> Job:
        leaves = self.plain.emissions, self.transitions
        return lambda: torch.autograd.grad(self.chain().log_prob(self.plain.tags).mean(), leaves)

    def torch_struct(self) -> Job:
        num_tags = self.edges.shape[2]
        gold = torch_struct.LinearChain.to_parts(self.plain.tags, num_tags).float()
        return lambda: torch.autograd.grad(self.struct().log_prob(gold).mean(), self.edges)
