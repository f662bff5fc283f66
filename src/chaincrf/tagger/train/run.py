"""A training run from end to end: files and options in, the best model out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from chaincrf.corpus.notices import LOGGER
from chaincrf.corpus.readers.options import Options
from chaincrf.errors import InputError, argument
from chaincrf.tagger.calibration import Calibration
from chaincrf.tagger.datasets import Files, read_datasets
from chaincrf.tagger.model_folder import MANIFEST, checksum
from chaincrf.tagger.network.devices import memory_errors, reads_in_bfloat16, repeatable
from chaincrf.tagger.network.encoders import BUILT_IN
from chaincrf.tagger.network.encoders.builtin import BuiltInEncoder
from chaincrf.tagger.network.encoders.fixed_vectors import is_encoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.network.storage import load_model
from chaincrf.tagger.terms.sources import WordList
from chaincrf.tagger.train.building import build_model
from chaincrf.tagger.train.diagnosis import check_dev_data, note_other_tokens
from chaincrf.tagger.train.examples import Example, gather_examples, needs, with_readings
from chaincrf.tagger.train.learner import Learner
from chaincrf.tagger.train.loop import Loop
from chaincrf.tagger.train.options import TrainingOptions
from chaincrf.tagger.train.parallel import Group, join_group
from chaincrf.tagger.train.plan import Plan, make_plan
from chaincrf.tagger.train.progress import Display
from chaincrf.tagger.train.run_folder import RunFolder
from chaincrf.tagger.train.targets import TrainingSet
from chaincrf.tagger.train.teacher import Teacher, as_tensors, from_tensors
from chaincrf.tagger.train.unlabelled import read_unlabelled


def train(
    files: Files,
    dev: Files,
    out: Path,
    options: TrainingOptions,
    *,
    unlabelled: Files,
    lexicon: WordList | None,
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
    for name, source in (("init_from", options.init_from), ("teacher", options.teacher)):
        if source is not None and Path(source).resolve() == out.resolve():
            raise InputError(
                f"{argument('out')} must differ from {argument(name)}, which a resumed run "
                "would need unchanged."
            )
    if options.teacher and not unlabelled:
        raise InputError(f"{argument('teacher')} needs text to read: add {argument('unlabelled')}.")
    if unlabelled and not (options.teacher or options.init_from or is_encoder(options.vectors)):
        raise InputError(
            f"{argument('unlabelled')} is text for a model to read: add {argument('teacher')}, or "
            f"{argument('vectors')} with a Hugging Face encoder."
        )
    with ExitStack() as stack:
        group = stack.enter_context(join_group(device))
        folder = stack.enter_context(closing(RunFolder(out)))
        stack.enter_context(_notes_from_leader(group))
        stack.enter_context(repeatable(options.seed, group.device))
        stack.enter_context(memory_errors(_too_large))
        display = Display(progress and group.leads)
        group.on_leader(lambda: folder.refuse_if_taken(may_hold_a_run=resume or overwrite))

        base = None if options.init_from is None else load_model(Path(options.init_from))
        # A stopped run of format version 1 goes on with the model and the loss that it had.
        is_old = resume and group.on_leader(folder.holds_version_1)
        teacher = None
        if source := options.teacher or (None if is_old else options.init_from):
            in_bfloat16 = reads_in_bfloat16(options.precision, group.device)
            teacher = Teacher.load(source, group.device, in_bfloat16=in_bfloat16)
        training = read_datasets(files, replace(reading, tasks=tuple(options.tasks)))
        asked = (*options.tasks, *(task for dataset in training for task in dataset.tasks))
        scored = read_datasets(dev, replace(reading, tasks=asked))
        raw = read_unlabelled(unlabelled, reading)
        plan = make_plan(training, scored, options, base, teacher, raw if teacher else ())
        display.show_plan(plan)
        doubts = check_dev_data(plan, from_scratch=_learns_from_scratch(options))
        note_other_tokens(plan)
        examples = gather_examples(plan)
        model = build_model(plan, examples, options, base, lexicon, raw, group, is_old=is_old)
        if teacher and any("cws" in dataset.tasks for dataset in plan.unlabelled):
            model.words |= teacher.model.words
        model.to(group.device)

        run = _describe(plan, options, model)
        if group.on_leader(lambda: folder.open(run, resume=resume, overwrite=overwrite)):
            display.say("this run has finished already")
        else:
            if teacher:
                examples = _taught(examples, teacher, group, folder, display)
            data, teacher = TrainingSet(examples, model, teacher), None
            settings = options.over(model.encoder.defaults, len(examples))
            learner = Learner(model, data, settings, options, group)
            display.say(_summary(model, group))
            doubts += Loop(learner, plan, folder, options, display).run()
        state, model.calibration = group.on_leader(lambda: _best(load_model(out)))
        model.load_state_dict(state)
        if doubts:
            display.say(f"a model is in {out}, but do not rely on it: {'; '.join(doubts)}")
        else:
            display.say(f"the best model is in {out}")
        return model.eval()


def _taught(
    examples: list[Example], teacher: Teacher, group: Group, folder: RunFolder, display: Display
) -> list[Example]:
    """The teacher reads each text once. What it made of them is kept until the run has ended."""
    needy = [example for example in examples if needs(teacher, example)]
    if not needy:
        return examples
    views = [example.view for example in needy]
    wanted = {task for e in needy for task in (("ner",) if e.is_labelled else e.tasks)}
    tasks = tuple(task for task in teacher.model.tasks if task in wanted)
    if (kept := group.on_leader(folder.load_readings)) is not None:
        readings = from_tensors(kept, views)
    else:
        display.say(f"the teacher in {teacher.name} reads {len(views):,} sentences")
        with display.bar("teacher", 0, len(views[:: group.size])) as advance:
            readings = group.shared(lambda some: teacher.read(some, tasks, advance), views)
        group.on_leader(lambda: folder.save_readings(as_tensors(readings, tasks)))
    others = [example for example in examples if not needs(teacher, example)]
    return others + with_readings(teacher, needy, readings)


def _best(model: Model) -> tuple[dict[str, Any], Calibration | None]:
    return model.state_dict(), model.calibration


def _too_large() -> str:
    return "with this corpus and model. Train on fewer sentences, or with a smaller encoder"


def _learns_from_scratch(options: TrainingOptions) -> bool:
    return options.encoder in (None, *BUILT_IN) and not (options.vectors or options.init_from)


def _describe(plan: Plan, options: TrainingOptions, model: Model) -> dict[str, Any]:
    """What must be the same for one run to go on from another."""
    files = [
        {"role": role, "file": s.name, "heads": s.tasks, "sentences": len(s.corpus)}
        for role, datasets in plan.roles
        for s in datasets
    ]
    lexicon = model.encoder.features.lexicon if isinstance(model.encoder, BuiltInEncoder) else None
    settings = asdict(options) | {"lexicon": lexicon and f"the list {lexicon.fingerprint()}"}
    if options.teacher:
        model_id = checksum(Path(options.teacher, MANIFEST))[:12]
        settings["teacher"] = f"{options.teacher} (model {model_id})"
    return {"options": settings, "files": files, "data": plan.fingerprint()}


def _summary(model: Model, group: Group) -> str:
    count = sum(parameter.numel() for parameter in model.parameters())
    where = f"{group.device}" + (f" in {group.size} processes" if group.size > 1 else "")
    return f"model {model.encoder.kind} by {model.unit}, {count:,} parameters, on {where}"


@contextmanager
def _notes_from_leader(group: Group) -> Iterator[None]:
    disabled = LOGGER.disabled
    LOGGER.disabled = disabled or not group.leads
    try:
        yield
    finally:
        LOGGER.disabled = disabled
