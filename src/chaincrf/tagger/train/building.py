"""The model that a run starts from: a new one, or an earlier one that has grown."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from chaincrf.corpus.notices import note, quote_first
from chaincrf.errors import InputError, argument
from chaincrf.options import TrainingOptions
from chaincrf.tagger.features.recipe import (
    BUILT_IN,
    DROPOUT_OF_STUDENT,
    LEAST_EPOCHS_OF_STUDENT,
    MOST_FEATURES,
    MOST_FEATURES_OF_STUDENT,
)
from chaincrf.tagger.network.devices import reads_in_bfloat16
from chaincrf.tagger.network.encoders import build_encoder
from chaincrf.tagger.network.encoders.base import Encoder
from chaincrf.tagger.network.encoders.builtin import BuiltInEncoder, Evidence
from chaincrf.tagger.network.encoders.fixed_vectors import FixedVectors, is_encoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.terms.lexicon import Lexicon
from chaincrf.tagger.terms.sources import WordList, name_of
from chaincrf.tagger.text.nesting import Nesting
from chaincrf.tagger.text.passages import Passages
from chaincrf.tagger.text.rarity import LEAST_SENTENCES, common, is_long_number
from chaincrf.tagger.text.units import Columns, Units, columns_of
from chaincrf.tagger.train.examples import Example
from chaincrf.tagger.train.parallel import Group
from chaincrf.tagger.train.plan import Plan

_NESTED_MISS_COST = 0.6
"""The share of the usual miss cost that a nested model has, since its inner layers add recall."""


def build_model(
    plan: Plan,
    examples: Sequence[Example],
    options: TrainingOptions,
    base: Model | None,
    group: Group,
) -> Model:
    """A new model, or `base` grown to the features and labels of these examples."""
    labels = {task: plan.labels(task) for task in plan.tasks}
    sentences = [example.view.units for example in examples]
    built_in = base.encoder if base and isinstance(base.encoder, BuiltInEncoder) else None
    kind = base.encoder.kind if base else str(options["encoder"] or "bilstm")
    columns, terms = _columns(plan, examples, built_in), options["lexicon"]
    if kind not in BUILT_IN and (columns or terms is not None):
        what = "Feature columns are" if columns else f"{argument('lexicon')} is"
        raise InputError(f"{what} for the encoders {', '.join(BUILT_IN)}, not a pretrained one.")
    lexicon = None if terms is None else _lexicon(terms, sentences, plan, built_in)
    most = MOST_FEATURES_OF_STUDENT[plan.unit] if plan.unlabelled else MOST_FEATURES
    evidence = Evidence(columns, lexicon, most)
    if base is None:
        encoder = _new_encoder(kind, sentences, evidence, plan, options, group)
        model = Model(encoder, plan.unit, labels, nesting=plan.nesting)
    else:
        encoder = built_in.grown(sentences, evidence) if built_in else base.encoder
        model = _build_on(base, encoder, labels, plan.nesting, options)
    if model.nesting.layers > 1:
        miss_cost = _NESTED_MISS_COST * encoder.defaults.miss_cost
        encoder.defaults = replace(encoder.defaults, miss_cost=miss_cost)
    encoder.freeze_rare(sentences)
    model.rules = plan.rules
    return model


def record_labels(model: Model, examples: Sequence[Example], base: Model | None) -> None:
    """Give the model its common words and its rules for passages, once any teacher has labelled."""
    segmented = [example for example in examples if "cws" in example.tasks]
    words = common([e.view.units for e in segmented], (e.sentence.tokens for e in segmented))
    model.words |= {word: times for word, times in words.items() if not is_long_number(word)}
    passages = Passages.of([example.sentence for example in examples])
    model.passages = base.passages.merged(passages) if base else passages


def _new_encoder(
    kind: str,
    sentences: list[Units],
    evidence: Evidence,
    plan: Plan,
    options: TrainingOptions,
    group: Group,
) -> Encoder:
    source, unit = options["vectors"], plan.unit
    vectors: FixedVectors | Path | None = Path(source) if source else None
    if kind in BUILT_IN and is_encoder(source):
        more = [plan.view(s).units for x in plan.text_for_vectors for s in x.corpus]
        fast = reads_in_bfloat16(options["precision"], group.device)
        make = partial(FixedVectors.make, str(source), sentences + more, unit, group.device, fast)
        vectors = group.on_leader(make)
    is_student, dropout = plan.unlabelled and kind in BUILT_IN, options["dropout"]
    if is_student and dropout is None:
        dropout = DROPOUT_OF_STUDENT.get(unit)
    encoder = build_encoder(
        kind,
        sentences,
        unit=unit,
        vectors=vectors,
        dropout=dropout,
        rules=plan.rules,
        evidence=evidence,
        layers=options["layers"],
    )
    if is_student:
        epochs = max(encoder.defaults.epochs, LEAST_EPOCHS_OF_STUDENT)
        encoder.defaults = replace(encoder.defaults, epochs=epochs)
    return encoder


def _columns(plan: Plan, examples: Sequence[Example], earlier: BuiltInEncoder | None) -> Columns:
    files = {len(e.view.values[0]) if e.view.values else 0: e.file for e in examples}
    files |= {len((s.features or [()])[0]): x.name for x in plan.dev for s in x.corpus if s.tokens}
    if earlier and earlier.features.column_count:
        files[earlier.features.column_count] = f"the model of {argument('init_from')}"
    if len(files) > 1:
        counts = " and ".join(f"{name} has {count or 'none'}" for count, name in files.items())
        raise InputError(f"All need the same feature columns, but {counts}.")
    return columns_of([example.view for example in examples])


def _lexicon(
    terms: WordList, sentences: Sequence[Units], plan: Plan, earlier: BuiltInEncoder | None
) -> Lexicon:
    own = earlier.features.lexicon if earlier else None
    lexicon = Lexicon.read(terms, plan.unit, plan.rules, plan.labels("ner"), own)
    # A term that is listed with two types has the type `A+B`, which the user never wrote.
    listed = sorted({part for type_ in lexicon.types for part in type_.split("+")})
    types = f"the types {quote_first(listed, 6)}" if listed else "no types"
    count, met = lexicon.count_terms(sentences)
    use = f"{met:,} of them" if met else "the list teaches nothing, since none of them"
    note(f"read as {count:,} terms, with {types}; {use} occur in the training text", name_of(terms))
    return lexicon


def _build_on(
    base: Model,
    encoder: Encoder,
    labels: dict[str, list[str]],
    nesting: Nesting,
    options: TrainingOptions,
) -> Model:
    """A model with the weights of `base`, in the encoder and each head that shares a label."""
    source, teacher, kept = options["init_from"], options["teacher"], []
    for task in base.tasks:
        old = base.head(task).labels
        if task not in labels:
            note(f"the {task} head of {source} is left out, as {argument('tasks')} lacks it")
        elif task == "cws" or set(old) & set(labels[task]):
            if task == "ner" and teacher and (lost := sorted({*old} - {*labels[task]})):
                raise InputError(
                    f"{source} would unlearn {quote_first(lost, 8)}, which neither the files nor "
                    f"{teacher} have. Leave out {argument('teacher')}, and it is its own teacher."
                )
            if task == "ner" and nesting.layers < base.nesting.layers:
                flat = argument("flat", True)
                raise InputError(f"{source} would unlearn its nested entities. Leave out {flat}.")
            labels[task] = [*old, *(label for label in labels[task] if label not in old)]
            kept.append(task)
        else:
            note(f"the {task} head starts afresh: it shares no label with {source}")
    words = {word: times for word, times in base.words.items() if times >= LEAST_SENTENCES}
    model = Model(encoder, base.unit, labels, words if "cws" in kept else None, nesting)
    model.inherit(base)
    model.calibration = base.calibration if "ner" in kept else None
    return model
