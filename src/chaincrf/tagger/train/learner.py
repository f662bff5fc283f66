"""One step of training: the loss, its gradient, and AdamW on a schedule."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict

import torch
from torch import Tensor, nn

from chaincrf.corpus.notices import note
from chaincrf.errors import InputError, argument
from chaincrf.options import TrainingOptions
from chaincrf.tagger.features.recipe import TrainingDefaults
from chaincrf.tagger.network.devices import memory_errors, seed_generators, trains_in_bfloat16
from chaincrf.tagger.network.encoders.base import Batch
from chaincrf.tagger.network.encoders.builtin import BuiltInEncoder
from chaincrf.tagger.network.heads import Target
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.train.batches import TrainingBatches, TrainingSet
from chaincrf.tagger.train.further import Start
from chaincrf.tagger.train.optimizer import Optimizer
from chaincrf.tagger.train.parallel import Group
from chaincrf.tagger.train.rehearsal import Rehearsal

_STEPS_AN_EPOCH = 50
"""The fewest steps that an epoch should have. A small corpus gets smaller batches to reach it."""
_LEAST_FURTHER_BATCH, _LEAST_FURTHER_STEPS = 8, 100


def choose_settings(
    options: TrainingOptions, defaults: TrainingDefaults, sentences: int, start: Start | None = None
) -> TrainingDefaults:
    """The encoder's training defaults, overridden by the options that the user gave."""
    # A user who asks for larger batches has the memory for them.
    growth = max(1.0, (options["batch_size"] or 0) / defaults.batch_size)
    settings = asdict(defaults) | {
        "batch_size": min(defaults.batch_size, max(2, sentences // _STEPS_AN_EPOCH)),
        "batch_positions": round(defaults.batch_positions * growth),
    }
    if start:
        settings |= {name: start.pace * settings[name] for name in ("encoder_lr", "head_lr")}
    if start and options["epochs"] is None:
        # Every step also rehearses, so smaller batches would mostly cost time.
        settings["batch_size"] = size = max(settings["batch_size"], _LEAST_FURTHER_BATCH)
        epochs = math.ceil(_LEAST_FURTHER_STEPS / math.ceil(sentences / size))
        settings["epochs"] = max(defaults.epochs, epochs)
    given = {**options, "encoder_lr": options["lr"]}
    settings |= {name: given[name] for name in settings if given.get(name) is not None}
    return TrainingDefaults(**settings)


class Learner:
    """A model with its optimiser and its batches.

    A step depends only on `state()`, its number and its batch, so a resumed run is exact.
    """

    def __init__(
        self,
        model: Model,
        data: TrainingSet,
        options: TrainingOptions,
        group: Group,
        start: Start | None = None,
        rehearsal: Rehearsal | None = None,
    ) -> None:
        settings = choose_settings(options, model.encoder.defaults, len(data.lengths), start)
        self.start, self.rehearsal = start, rehearsal
        self.model, self.data, self.settings, self.group = model, data, settings, group
        self.seed, self.loss_weights = options["seed"], options["loss_weights"] or {}
        self.batches = TrainingBatches(
            data.lengths, settings.batch_size, settings.batch_positions, self.seed
        )
        self._skipped = 0
        self._bfloat16 = trains_in_bfloat16(options["precision"], group.device)
        weights = [self.loss_weights.get(name, 1.0) for name in model.loss_names]
        self._weights = torch.tensor(weights, dtype=torch.float32, device=group.device)
        if not settings.encoder_lr and not settings.adversarial:
            model.encoder.requires_grad_(False)  # which saves most of the backward pass
        self._network = group.wrap(model)
        self._optimizer = Optimizer(model, settings)

    def step(self, number: int, indices: Sequence[int]) -> list[float]:
        """Train on this process's share of a batch, and return the whole batch's losses."""
        self._reseed(number)
        share = indices[self.group.rank :: self.group.size]
        # A sentence weighs the same in a short batch as in a full one. Gradients are averaged over
        # processes, and one with no sentence must still take part.
        scale = self.group.size / self.settings.batch_size if share else 0.0
        with memory_errors(lambda: self._too_large(share or indices[:1])):
            batch, gold = self.data.collate(share or indices[:1], self.group.device)
            self._rehearse(number)
            losses = self._backward(batch, gold, scale)
            if size := self.settings.adversarial:
                with _perturbed(self.model.encoder.embedding_parameters(), size):
                    self._backward(batch, gold, scale)
        norm = self._optimizer.clip()
        totals: list[float] = self.group.sum(losses * bool(share)).tolist()
        if math.isfinite(sum(totals) + norm):
            self._optimizer.step(self.rate(number))
        elif math.isfinite(sum(totals)) and self._skipped < 2 + number // 20:
            # Over thousands of units, an LSTM's gradient can overflow in a sound run.
            self._skipped += 1
            self._optimizer.zero_grad()
            note(f"a step is skipped: the gradient overflowed on {self.data.describe(indices)}")
        else:
            raise self._diverged(number, indices, sum(totals))
        return totals

    def rate(self, number: int) -> float:
        """The share of the peak learning rate: a linear rise, then a linear fall towards zero."""
        total = len(self.batches) * self.settings.epochs
        warmup = max(1, round(self.settings.warmup * total))
        return min((number + 1) / warmup, (total - number) / max(1, total - warmup))

    def state(self) -> dict[str, Tensor]:
        parts = {"model": self.model.state_dict(), "optimizer": self._optimizer.state}
        parts["keys"] = self._feature_keys()
        return {f"{part}/{name}": t for part, state in parts.items() for name, t in state.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.model.load_state_dict(_section(state, "model/"))
        self._optimizer.restore(_section(state, "optimizer/"))

    def fits(self, state: Mapping[str, Tensor]) -> bool:
        """Whether the weights in `state` are for the model's tags and features."""
        saved, own = _section(state, "model/"), self.model.state_dict()
        if saved.keys() != own.keys() or any(saved[x].shape != own[x].shape for x in own):
            return False
        keys = _section(state, "keys/")
        return all(x in keys and own.equal(keys[x]) for x, own in self._feature_keys().items())

    def _feature_keys(self) -> dict[str, Tensor]:
        encoder = self.model.encoder
        tables = encoder.features.tables if isinstance(encoder, BuiltInEncoder) else {}
        return {str(gram): torch.from_numpy(table.keys) for gram, table in tables.items()}

    def inherit(self, earlier: Model, state: Mapping[str, Tensor]) -> None:
        """Start from the weights in `state`, which fit `earlier`, as `init_from` would."""
        earlier.load_state_dict(_section(state, "model/"))
        self.model.inherit(earlier)

    def _backward(self, batch: Batch, gold: Mapping[str, Target], scale: float) -> Tensor:
        with torch.autocast(self.group.device.type, torch.bfloat16, enabled=self._bfloat16):
            losses: Tensor = self._network(batch, gold, self.settings.miss_cost)
        torch.autograd.backward((losses * self._weights).sum() * scale)
        return losses.detach()

    def _rehearse(self, number: int) -> None:
        """Add the rehearsal's gradient. The next backward pass averages it over the processes."""
        if self.start and self.rehearsal:
            with torch.autocast(self.group.device.type, torch.bfloat16, enabled=self._bfloat16):
                loss = self.rehearsal.loss(lambda: self._reseed(-1 - number))
            torch.autograd.backward(loss * self.start.weight)

    def _reseed(self, number: int) -> None:
        digest = hashlib.sha256(f"{self.seed} {number} {self.group.rank}".encode()).digest()
        seed_generators(int.from_bytes(digest[:8], "little"), self.group.device)

    def _too_large(self, indices: Sequence[int]) -> str:
        if len(indices) > 1:
            remedy = f"Set {argument('batch_size')} below {len(indices) * self.group.size}"
        else:
            remedy = "Split long texts into paragraphs or sentences, or choose a smaller encoder"
        if self.group.device.type == "cuda" and not self._bfloat16:
            remedy += f", or try {argument('precision', 'bfloat16')}"
        return f"while training on {self.data.describe(indices)}. {remedy}"

    def _diverged(self, number: int, indices: Sequence[int], loss: float) -> InputError:
        what = "the gradient overflowed" if math.isfinite(loss) else "the loss became NaN or inf"
        remedy = f"Lower {argument('lr')} and {argument('head_lr')} if you raised them"
        if self._bfloat16:
            remedy += f", try {argument('precision', 'float32')}"
        return InputError(
            f"Training stopped in epoch {number // len(self.batches) + 1}, at step {number + 1}: "
            f"{what} on {self.data.describe(indices)}. {remedy}, or remove any of those sentences "
            "that is not ordinary text. The best model of any finished epoch is kept."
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
