"""The encoders. Build a new one by name, or load a saved one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from chaincrf.errors import InputError, require_extra
from chaincrf.tagger.features.recipe import BUILT_IN, recipe_for, training_defaults
from chaincrf.tagger.features.spec import EncoderSpec
from chaincrf.tagger.network.encoders.base import Encoder
from chaincrf.tagger.network.encoders.builtin import BuiltInEncoder, Evidence, collect_features
from chaincrf.tagger.network.encoders.fixed_vectors import FixedVectors
from chaincrf.tagger.text.rules import PLAIN, TextRules
from chaincrf.tagger.text.units import Units


def build_encoder(
    name: str,
    sentences: Sequence[Units],
    *,
    unit: str,
    vectors: FixedVectors | Path | None = None,
    dropout: float | None = None,
    rules: TextRules = PLAIN,
    evidence: Evidence | None = None,
    layers: int | None = None,
) -> Encoder:
    """A new encoder for these training sentences, whose `unit` is "char" or "word".

    A name that is not built in is a Hugging Face encoder's name or folder. `vectors` is a word2vec
    or GloVe text file, or loaded vectors. With a `dropout` of 0 the encoder is deterministic.
    """
    if name in BUILT_IN:
        if not any(sentences):
            raise InputError("There is no text to train on: every sentence is empty.")
        if isinstance(vectors, Path):
            vectors = FixedVectors.read(vectors, sentences, unit, rules)
        recipe = replace(recipe_for(unit, name), linear_reads_vectors=vectors is not None)
        if dropout is not None:
            recipe = recipe.with_dropout(dropout)
        recipe, features = collect_features(recipe, sentences, evidence or Evidence())
        encoder = BuiltInEncoder(name, recipe, features, vectors)
        encoder.defaults = training_defaults(unit, sentences)
        return encoder
    if vectors is not None:
        raise InputError(
            f"Pretrained vectors are for the bilstm and cnn encoders; '{name}' has embeddings of "
            "its own. Leave out the vectors, or choose one of those encoders."
        )
    purpose = f"The encoder '{name}' is not bilstm, cnn or linear, and a Hugging Face encoder"
    require_extra("hf", purpose, "transformers")
    from chaincrf.tagger.network.encoders.pretrained import PretrainedEncoder

    return PretrainedEncoder.build(name, unit=unit, dropout=dropout, layers=layers)


def load_encoder(kind: str, folder: Path) -> Encoder:
    """Rebuild a saved encoder, ready for `load_state_dict`. It runs no code from the folder."""
    if kind in BUILT_IN:
        spec = EncoderSpec.load(kind, folder)
        vectors = FixedVectors(spec.vector_rows, spec.vector_width) if spec.vector_rows else None
        return BuiltInEncoder(kind, spec.recipe, spec.features, vectors)
    if kind == "onnx":
        raise InputError(
            f"{folder.parent} is an exported model. Give the one that it was made from."
        )
    if kind != "pretrained":
        raise InputError(f"{folder}: unknown encoder '{kind}'. A newer chaincrf may read it.")
    require_extra("hf", f"The model in {folder} has a Hugging Face encoder, which", "transformers")
    from chaincrf.tagger.network.encoders.pretrained import PretrainedEncoder

    return PretrainedEncoder.load(folder)
