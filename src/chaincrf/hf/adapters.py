"""Makes PEFT adapters target the encoder's layers, store the CRF, and load only beside a CRF.

PEFT is optional and slow to import, so it is touched only once the user has imported it.
"""

import copy
import re
import sys
from typing import Any

from chaincrf.errors import InputError

_HEAD = ("classifier", "crf")
_NEEDS_A_CRF = "(?#This adapter needs a CRF."


def copy_default_targets(model_type: str, encoder_type: str) -> None:
    """Copy the encoder's entry to our model type, in each of PEFT's tables of target layers."""
    constants = sys.modules.get("peft.utils.constants")
    if constants is None:
        return
    for name, table in vars(constants).items():
        if re.fullmatch("TRANSFORMERS_MODELS_TO_.*_MODULES_MAPPING", name):
            table.pop(model_type, None)
            if encoder_type in table:
                table[model_type] = table[encoder_type]


def add_head(model: Any) -> None:
    """Make each adapter train and store the classifier and the CRF, which no checkpoint has yet."""
    for name, config in model.peft_config.items():
        # A copy, since the user may pass the same config to another model.
        model.peft_config[name] = config = copy.copy(config)
        for part in _HEAD:
            _save_with_adapter(model, part, name, config)
    refuse_other_models(model)


def _save_with_adapter(model: Any, part: str, name: str, config: Any) -> None:
    from peft.utils import ModulesToSaveWrapper

    module = getattr(model, part)
    is_wrapped = isinstance(module, ModulesToSaveWrapper)
    if is_wrapped and name in module.modules_to_save:
        return
    if config.inference_mode:
        raise InputError(
            f"the adapter {name!r} was saved without its {part}, and this model's is new and "
            "untrained. Load the adapter into the saved model that it was trained on, from "
            "CRFForTokenClassification.from_pretrained"
        )
    if is_wrapped:
        module.update(name)
    else:
        # "all-linear" has adapted the classifier too, but its own weights must be learnt.
        plain = module.get_base_layer() if hasattr(module, "get_base_layer") else module
        wrapper = ModulesToSaveWrapper(plain, name)  # type: ignore[no-untyped-call]
        wrapper.set_adapter(name)
        setattr(model, part, wrapper)
    config.modules_to_save = [*(config.modules_to_save or ()), part]


def refuse_other_models(model: Any) -> None:
    """Make each adapter fail to load into a model with no CRF, or with other labels or settings.

    An adapter names the bare encoder as its base. The Auto classes would load that with a softmax
    head, and run without the CRF or any trained weight. So each adapter's `exclude_modules` is set
    to match every layer of any other model, and PEFT then raises for finding no layer to adapt.
    """
    note = _note(model)
    for name, config in model.peft_config.items():
        excluded = getattr(config, "exclude_modules", note) or ()
        if isinstance(excluded, str) and excluded.startswith(_NEEDS_A_CRF):
            if not excluded.startswith(note):
                wanted = excluded.removeprefix("(?#").partition(")(?!encoder")[0]
                raise InputError(f"{wanted}. This model has {_settings(model)}")
            continue
        model.peft_config[name] = config = copy.copy(config)
        given = [excluded] if isinstance(excluded, str) else _as_patterns(excluded)
        parts = "|".join(part for part, _ in model.encoder.named_children())
        config.exclude_modules = note + "|".join([rf"(?!encoder\.({parts})\b).*\..*", *given])
        # PEFT's error for finding no layer quotes only these two options, so they carry the note.
        # An empty list selects every layer.
        is_unset = getattr(config, "layers_to_transform", 0) is None
        if is_unset and not isinstance(config.target_modules, str):
            config.layers_to_transform, config.layers_pattern = [], note


def _note(model: Any) -> str:
    """How to load the adapter, as a regex comment: PEFT's config can hold no other free text."""
    settings = _settings(model).replace(")", r"\)")
    return (
        f"{_NEEDS_A_CRF} Load it with PeftModel.from_pretrained, into a model from "
        f"chaincrf.hf.CRFForTokenClassification.from_encoder with {settings})"
    )


def _settings(model: Any) -> str:
    config, labels = model.config, list(model.tagset.labels)
    return f"the {config.scheme} labels {labels}, unit={config.unit!r}, pooling={config.pooling!r}"


def _as_patterns(names: Any) -> list[str]:
    return [rf"(.*\.)?{re.escape(name)}" for name in sorted(names)]
