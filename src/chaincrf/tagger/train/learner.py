"""One step of training: the loss, its gradient, and AdamW on a schedule."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from chaincrf.corpus.notices import note
from chaincrf.errors import InputError, argument
from chaincrf.tagger.network.devices import memory_errors, seed_generators, trains_in_bfloat16
from chaincrf.tagger.network.encoders import Batch, TrainingDefaults
from chaincrf.tagger.network.heads import Target
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.train.batches import TrainingBatches
from chaincrf.tagger.train.optimizer import Optimizer
from chaincrf.tagger.train.options import TrainingOptions
from chaincrf.tagger.train.parallel import Group
from chaincrf.tagger.train.targets import TrainingSet

_LARGE_WEIGHT = 100.0
"""Weights that trained soundly stay well below this."""


class Learner:
    """A step depends on the state (`state`), the step's number and its batch, and nothing else.

    That is why a resumed run ends where an unbroken one does.
    """

    def __init__(
        self,
        model: Model,
        data: TrainingSet,
        settings: TrainingDefaults,
        options: TrainingOptions,
        group: Group,
    ) -> None:
        self.model, self.data, self.settings, self.group = model, data, settings, group
        self.batches = TrainingBatches(
            data.lengths, settings.batch_size, settings.batch_positions, options.seed
        )
        self._seed, self._skipped = options.seed, 0
        self._bfloat16 = trains_in_bfloat16(options.precision, group.device)
        weights = [options.loss_weights.get(name, 1.0) for name in model.loss_names]
        self._loss_weights = torch.tensor(weights, dtype=torch.float32, device=group.device)
        if not settings.encoder_lr and not settings.adversarial:
            model.encoder.requires_grad_(False)  # which saves most of the backward pass
        self._network = group.wrap(model)
        self._optimizer = Optimizer(model, settings)

    def step(self, number: int, indices: Sequence[int]) -> list[float]:
        """Train on one global batch, of which this process takes its share. Gives its losses."""
        self._reseed(number)
        share = indices[self.group.rank :: self.group.size]
        # A sentence weighs the same in a short batch as in a full one. Gradients are averaged over
        # processes, and one with no sentence must still take part.
        scale = self.group.size / self.settings.batch_size if share else 0.0
        with memory_errors(lambda: self._too_large(share or indices[:1])):
            batch, gold = self.data.collate(share or indices[:1], self.group.device)
            losses = self._backward(batch, gold, scale)
            if size := self.settings.adversarial:
                with _perturbed(self.model.encoder.embedding_parameters(), size):
                    self._backward(batch, gold, scale)
        norm = self._optimizer.clip()
        totals: list[float] = self.group.sum(losses * bool(share)).tolist()
        if math.isfinite(sum(totals) + norm):
            self._optimizer.step(self.rate(number))
        elif math.isfinite(sum(totals)) and self._skipped < 2 + number // 20:
            # Through thousands of units, an LSTM's gradient can overflow with nothing amiss.
            self._skipped += 1
            self._optimizer.skip()
            note(f"a step is skipped: the gradient overflowed on {self.data.describe(indices)}")
        else:
            raise self._diverged(number, indices, totals)
        return totals

    def rate(self, number: int) -> float:
        """The share of the peak learning rate: a linear rise, then a linear fall towards zero."""
        total = len(self.batches) * self.settings.epochs
        warmup = max(1, round(self.settings.warmup * total))
        return min((number + 1) / warmup, (total - number) / max(1, total - warmup))

    def state(self) -> dict[str, Tensor]:
        parts = {"model": self.model.state_dict(), "optimizer": self._optimizer.state()}
        return {f"{part}/{name}": t for part, state in parts.items() for name, t in state.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.model.load_state_dict(_section(state, "model/"))
        self._optimizer.restore(_section(state, "optimizer/"))

    def _backward(self, batch: Batch, gold: Mapping[str, Target], scale: float) -> Tensor:
        with torch.autocast(self.group.device.type, torch.bfloat16, enabled=self._bfloat16):
            losses: Tensor = self._network(batch, gold, self.settings.miss_cost)
        torch.autograd.backward((losses * self._loss_weights).sum() * scale)
        return losses.detach()

    def _reseed(self, number: int) -> None:
        digest = hashlib.sha256(f"{self._seed} {number} {self.group.rank}".encode()).digest()
        seed_generators(int.from_bytes(digest[:8], "little"), self.group.device)

    def _too_large(self, indices: Sequence[int]) -> str:
        if len(indices) > 1:
            remedy = f"Set {argument('batch_size')} below {len(indices) * self.group.size}"
        else:
            remedy = "Split long texts into paragraphs or sentences, or choose a smaller encoder"
        if self.group.device.type == "cuda" and not self._bfloat16:
            remedy += f", or try {argument('precision', 'bfloat16')}"
        return f"while training on {self.data.describe(indices)}. {remedy}"

    def _diverged(self, number: int, indices: Sequence[int], losses: list[float]) -> InputError:
        bad = [
            (t, x)
            for t, x in zip(self.model.loss_names, losses, strict=True)
            if not math.isfinite(x)
        ]
        what = f"the {bad[0][0]} loss became {bad[0][1]}" if bad else "the gradient overflowed"
        sizes = {name: p.detach().abs().max().item() for name, p in self.model.named_parameters()}
        name = max(sizes, key=lambda n: math.inf if math.isnan(sizes[n]) else sizes[n])
        now, usual = self.settings, self.model.encoder.defaults
        rates = {
            "lr": (now.encoder_lr, usual.encoder_lr),
            "head_lr": (now.head_lr, usual.head_lr),
            "crf_lr_multiplier": (now.crf_lr_multiplier, usual.crf_lr_multiplier),
        }
        raised = [
            f"{argument(option)} (now {rate:g}, by default {default:g})"
            for option, (rate, default) in rates.items()
            if rate > default
        ]
        if raised and not sizes[name] < _LARGE_WEIGHT:
            cause = f"The learning rate is too high: lower {' and '.join(raised)}."
        else:
            cause = "Look at those sentences, and split or remove any that is not ordinary text."
            if self._bfloat16:
                cause += f" Or try {argument('precision', 'float32')}."
        return InputError(
            f"Training stopped in epoch {number // len(self.batches) + 1}, at step {number + 1}: "
            f"{what.replace('nan', 'NaN')} on {self.data.describe(indices)}. The largest weight is "
            f"{sizes[name]:.3g}, in {name}. {cause} The best model of any finished epoch is kept."
        )


@contextmanager
def _perturbed(tables: Sequence[nn.Parameter], size: float) -> Iterator[None]:
    """FGM (Miyato et al. 2017): move each table by `size` the way that raises the loss most."""
    originals = [table.detach().clone() for table in tables]
    with torch.no_grad():
        for table in tables:
            if table.grad is not None:
                table.addcmul_(table.grad, size / table.grad.norm().clamp(min=1e-12))
    try:
        yield
    finally:
        with torch.no_grad():
            for table, original in zip(tables, originals, strict=True):
                table.copy_(original)


def _section(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)}
