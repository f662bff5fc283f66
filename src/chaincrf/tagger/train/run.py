"""A training run from end to end: files and options in, the best model out."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from chaincrf.corpus.notices import LOGGER, note
from chaincrf.corpus.readers.options import Options
from chaincrf.errors import InputError, argument
from chaincrf.tagger.datasets import Files, read_datasets
from chaincrf.tagger.devices import memory_errors
from chaincrf.tagger.encoders import BUILT_IN, build_encoder
from chaincrf.tagger.model import Model
from chaincrf.tagger.passages import Passages
from chaincrf.tagger.storage import load_model
from chaincrf.tagger.train.diagnosis import check_dev_data, note_other_tokens
from chaincrf.tagger.train.examples import Example, TrainingSet, gather_examples
from chaincrf.tagger.train.learner import Learner
from chaincrf.tagger.train.loop import Loop
from chaincrf.tagger.train.options import TrainingOptions
from chaincrf.tagger.train.parallel import Group, join_group
from chaincrf.tagger.train.plan import Plan, make_plan
from chaincrf.tagger.train.progress import Display
from chaincrf.tagger.train.run_folder import RunFolder


def train(
    files: Files,
    dev: Files,
    out: Path,
    options: TrainingOptions,
    *,
    reading: Options,
    device: torch.device,
    resume: bool,
    overwrite: bool,
    progress: bool,
) -> Model:
    if resume and overwrite:
        raise InputError(
            f"{argument('resume')} keeps the run in the folder and {argument('overwrite')} drops "
            "it: pick one."
        )
    if options.init_from is not None and Path(options.init_from).resolve() == out.resolve():
        raise InputError(
            f"{argument('out')} must differ from {argument('init_from')}, which a resumed run "
            "would need unchanged."
        )
    with ExitStack() as stack:
        group = stack.enter_context(join_group(device))
        folder = stack.enter_context(closing(RunFolder(out)))
        stack.enter_context(_notes_from_leader(group))
        stack.enter_context(_repeatable(options.seed, group.device))
        stack.enter_context(memory_errors(_too_large))
        display = Display(progress and group.leads)
        group.on_leader(lambda: folder.refuse_if_taken(may_hold_a_run=resume or overwrite))

        base = None if options.init_from is None else load_model(Path(options.init_from))
        training = read_datasets(files, replace(reading, tasks=tuple(options.tasks)))
        asked = (*options.tasks, *(task for dataset in training for task in dataset.tasks))
        plan = make_plan(training, read_datasets(dev, replace(reading, tasks=asked)), options, base)
        display.show_plan(plan)
        doubts = check_dev_data(plan, from_scratch=_learns_from_scratch(options))
        note_other_tokens(plan)
        examples = gather_examples(plan)
        model = _build_model(plan, examples, options, base).to(group.device)
        model.passages = Passages.of([example.sentence for example in examples])

        run = _describe(plan, options)
        if group.on_leader(lambda: folder.open(run, resume=resume, overwrite=overwrite)):
            display.say("this run has finished already")
        else:
            settings = options.over(model.encoder.defaults, len(examples))
            learner = Learner(model, TrainingSet(examples, model), settings, options, group)
            display.say(_summary(model, group))
            doubts += Loop(learner, plan, folder, options, display).run()
        model.load_state_dict(group.on_leader(lambda: load_model(out).state_dict()))
        if doubts:
            display.say(f"a model is in {out}, but do not rely on it: {'; '.join(doubts)}")
        else:
            display.say(f"the best model is in {out}")
        return model.eval()


def _too_large() -> str:
    return "with this corpus and model. Train on fewer sentences, or with a smaller encoder"


def _learns_from_scratch(options: TrainingOptions) -> bool:
    return options.encoder in (None, *BUILT_IN) and not (options.vectors or options.init_from)


def _build_model(
    plan: Plan, examples: Sequence[Example], options: TrainingOptions, base: Model | None
) -> Model:
    labels = {task: plan.labels(task) for task in plan.tasks}
    words = {word for sentence in plan.sentences("cws") for word in sentence.tokens}
    if base is not None:
        return _build_on(base, labels, words, options)
    encoder = build_encoder(
        options.encoder or "bilstm",
        [example.view.units for example in examples],
        unit=plan.unit,
        vectors=None if options.vectors is None else Path(options.vectors),
        dropout=options.dropout,
    )
    return Model(encoder, plan.unit, labels, words)


def _build_on(
    base: Model, labels: dict[str, list[str]], words: set[str], options: TrainingOptions
) -> Model:
    """Keep the encoder of `base`, and each head that is trained again on related labels."""
    kept = []
    for task in base.tasks:
        old = base.head(task).labels
        if task not in labels:
            note(f"the {task} head of {options.init_from} is left out, as nothing trains it now")
        elif task == "cws" or set(old) & set(labels[task]):
            labels[task] = [*old, *(label for label in labels[task] if label not in old)]
            kept.append(task)
        else:
            note(f"the {task} head starts afresh: it shares no label with {options.init_from}")
    model = Model(base.encoder, base.unit, labels, words | base.words if "cws" in kept else words)
    for task in kept:
        model.inherit_head(task, base.head(task))
    return model


def _describe(plan: Plan, options: TrainingOptions) -> dict[str, Any]:
    """What must be the same for one run to go on from another."""
    files = [
        {"role": role, "file": s.name, "heads": s.tasks, "sentences": len(s.corpus)}
        for role, datasets in (("train", plan.train), ("dev", plan.dev))
        for s in datasets
    ]
    return {"options": asdict(options), "files": files, "data": plan.fingerprint()}


def _summary(model: Model, group: Group) -> str:
    count = sum(parameter.numel() for parameter in model.parameters())
    where = f"{group.device}" + (f" in {group.size} processes" if group.size > 1 else "")
    return f"model {model.encoder.kind} by {model.unit}, {count:,} parameters, on {where}"


@contextmanager
def _repeatable(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch and, on a GPU, ask for deterministic kernels; then put both back as they were."""
    on_gpu = device.type == "cuda"
    insist = on_gpu and not torch.are_deterministic_algorithms_enabled()
    with torch.random.fork_rng([device] if on_gpu else []), torch.enable_grad():
        torch.manual_seed(seed)
        if insist:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            if insist:
                torch.use_deterministic_algorithms(False)


@contextmanager
def _notes_from_leader(group: Group) -> Iterator[None]:
    disabled = LOGGER.disabled
    LOGGER.disabled = disabled or not group.leads
    try:
        yield
    finally:
        LOGGER.disabled = disabled
