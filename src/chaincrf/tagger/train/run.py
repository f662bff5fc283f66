"""A training run from end to end: files and options in, the best model out."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from chaincrf.corpus.spec import Spec
from chaincrf.keywords import declared
from chaincrf.options import ModelOptions, TrainingOptions
from chaincrf.tagger.datasets import Files, read_datasets
from chaincrf.tagger.model_folder import MANIFEST
from chaincrf.tagger.network.devices import choose_device, memory_errors, repeatable
from chaincrf.tagger.network.encoders.builtin import BuiltInEncoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.network.storage import load_model
from chaincrf.tagger.text.rules import TextRules
from chaincrf.tagger.train.batches import TrainingSet
from chaincrf.tagger.train.building import build_model, record_labels
from chaincrf.tagger.train.checks import check_options, check_plan
from chaincrf.tagger.train.examples import gather_examples
from chaincrf.tagger.train.further import Start
from chaincrf.tagger.train.learner import Learner
from chaincrf.tagger.train.loop import Loop, OnEpoch
from chaincrf.tagger.train.parallel import join_group
from chaincrf.tagger.train.plan import Plan, make_plan
from chaincrf.tagger.train.progress import Display
from chaincrf.tagger.train.rehearsal import Rehearsal
from chaincrf.tagger.train.run_folder import RunFolder, without_paths
from chaincrf.tagger.train.teacher import Teacher
from chaincrf.tagger.train.unlabelled import as_files, read_unlabelled

_TOO_LARGE = "with this corpus and model. Train on fewer sentences, or with a smaller encoder"


def train(
    files: Files, out: Path, options: TrainingOptions, *, progress: bool, on_epoch: OnEpoch | None
) -> Model:
    """Train into the folder `out`, and return the best epoch's model.

    Under `torchrun`, every process runs this. `options` has a value for every option.
    """
    unlabelled = as_files(options["unlabelled"])
    options = check_options(options, out, has_unlabelled=bool(unlabelled))
    resume, overwrite = options["resume"], options["overwrite"]
    with (
        join_group(choose_device(options["device"])) as group,
        closing(RunFolder(out, group, resume=resume, overwrite=overwrite)) as folder,
        repeatable(options["seed"], group.device),
        memory_errors(lambda: _TOO_LARGE),
    ):
        display = Display(progress and group.leads)
        folder.check_free()
        base = load_model(Path(options["init_from"])) if options["init_from"] else None
        teacher = Teacher.load(options, group.device)

        proposed = _read_plan(files, unlabelled, options, base, teacher)
        plan = proposed.without_handful()
        if resume:
            plan = replace(plan, rules=group.on_leader(lambda: _saved_rules(out)) or plan.rules)
        display.show_plan(plan)
        check_plan(plan)
        examples = gather_examples(plan)
        model = build_model(plan, examples, options, base, group).to(group.device)

        if folder.open(_describe(plan, options, model), proposed.fingerprint):
            display.say(f"this run has finished already, and its best model is in {out}")
        else:
            if teacher:
                examples = teacher.label(examples, folder, display)
            record_labels(model, examples, base)
            data = TrainingSet(examples, model, teacher)
            del teacher  # to free its memory
            start, rehearsal = None, None
            if base:
                start = group.on_leader(partial(Start.of, model, base, plan, options))
                rehearsal = Rehearsal(model, base, examples, options["seed"])
            learner = Learner(model, data, options, group, start, rehearsal)
            Loop(learner, plan, folder, display, on_epoch).run()
        return folder.load_best().to(group.device)


def _saved_rules(out: Path) -> TextRules | None:
    """The rules that a stopped run's weights were trained under, perhaps by an earlier release."""
    return load_model(out).rules if (out / MANIFEST).is_file() else None


def _read_plan(
    files: Files,
    unlabelled: Files,
    options: TrainingOptions,
    base: Model | None,
    teacher: Teacher | None,
) -> Plan:
    spec = replace(Spec.parse(options), tasks=tuple(options["tasks"]))
    training = read_datasets(files, spec)
    tasks = (*spec.tasks, *(task for dataset in training for task in dataset.tasks))
    dev = read_datasets(options["dev"], replace(spec, tasks=tasks))
    raw = read_unlabelled(unlabelled, replace(spec, tasks=()))
    if teacher is None:
        return replace(make_plan(training, dev, options, base), text_for_vectors=raw)
    return teacher.plan(training, dev, raw, options, base)


def _describe(plan: Plan, options: TrainingOptions, model: Model) -> dict[str, Any]:
    """The record of a run's options and files. The options must match for it to be resumed."""
    files = [
        {"role": role, "heads": s.tasks, "sentences": len(s.corpus)}
        for role, datasets in plan.roles
        for s in datasets
    ]
    recorded = {name: value for name, value in options.items() if name in declared(ModelOptions)}
    lexicon = model.encoder.features.lexicon if isinstance(model.encoder, BuiltInEncoder) else None
    recorded["lexicon"] = lexicon and f"the list {lexicon.fingerprint()}"
    return {"options": without_paths(recorded), "files": files}
