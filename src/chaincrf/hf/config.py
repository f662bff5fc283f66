"""The model's config: the encoder's config, the labels, and the CRF's settings."""

from typing import Any, ClassVar

from transformers import CONFIG_MAPPING, AutoConfig, PretrainedConfig, __version__

from chaincrf.errors import InputError
from chaincrf.hf.adapters import copy_default_targets
from chaincrf.tags.schemes import TagSet


class CRFConfig(PretrainedConfig):  # type: ignore[no-untyped-call]
    """The config of a `CRFForTokenClassification`. The labels are in `id2label`, as usual.

    It has a model type of its own, so that the Auto classes cannot silently drop the CRF.

    Args:
        text_config: the encoder's config.
        scheme: the labels' tagging scheme, as in `TagSet`. It decides the constraints.
        unit: what gets a tag, "word" or "char".
        constrain_loss: as in `chaincrf.CRF`.
        classifier_dropout: the dropout between the encoder and the emissions.
        pooling: a word's vector is that of its "first" or "last" piece, or their "mean". A
            left-to-right encoder needs "last".
    """

    model_type = "chaincrf"
    sub_configs: ClassVar[dict[str, Any]] = {"text_config": AutoConfig}
    # Trainer hands compute_metrics every other output. An argmax of the logits would skip Viterbi.
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["logits", "hidden_states", "attentions"]
    pooling = "first"  # Older pickles lack this attribute.

    def __init__(
        self,
        text_config: PretrainedConfig | dict[str, Any] | None = None,
        scheme: str = "auto",
        unit: str = "word",
        constrain_loss: bool = True,
        classifier_dropout: float = 0.1,
        pooling: str = "first",
        **kwargs: Any,
    ) -> None:
        if isinstance(text_config, dict):
            require_known(text_config.get("model_type"))
            text_config = AutoConfig.for_model(**text_config)
        self.text_config = text_config
        self.scheme = scheme
        self.unit = unit
        self.constrain_loss = constrain_loss
        self.classifier_dropout = classifier_dropout
        self.pooling = pooling
        # The base class would otherwise reset the attention that the encoder was loaded with.
        kwargs.setdefault("attn_implementation", {})
        super().__init__(**kwargs)
        unit_of(self)
        pooling_of(self)

    def to_dict(self) -> dict[str, Any]:
        # PEFT calls this just before it looks up the model type's target layers. They depend on
        # the encoder, so they cannot be registered once, at import.
        if self.text_config is not None:
            copy_default_targets(self.model_type, self.text_config.model_type)
        return super().to_dict()


def require_known(model_type: str | None) -> None:
    if model_type not in CONFIG_MAPPING:
        raise InputError(
            f"the encoder's model type is {model_type!r}, which transformers {__version__} does "
            "not know. Upgrade transformers, or register the encoder's classes with "
            "AutoConfig.register and AutoModel.register: code that comes with a model is never run"
        )


def tagset_of(config: Any) -> TagSet:
    """The `TagSet` of any token classifier's config."""
    names = config.id2label
    if sorted(names) != list(range(len(names))):
        raise InputError(f"id2label must number the labels from 0 with no gap, got {sorted(names)}")
    scheme = getattr(config, "scheme", "auto")
    try:
        return TagSet([names[index] for index in range(len(names))], scheme)
    except InputError as error:
        if scheme == "auto":
            raise
        raise InputError(
            f"{error}. The scheme comes from the config: with new labels, also pass scheme='auto' "
            "to from_pretrained, or call from_encoder(folder, labels) for a new head"
        ) from error


def pooling_of(config: Any) -> str:
    # Another model's config may mean something else by this name.
    pooling = config.pooling if isinstance(config, CRFConfig) else "first"
    if pooling not in ("first", "last", "mean"):
        raise InputError(f"pooling must be 'first', 'last' or 'mean', got {pooling!r}")
    return pooling


def unit_of(config: Any) -> str:
    if (unit := getattr(config, "unit", "word")) not in ("word", "char"):
        raise InputError(f"unit must be 'word' or 'char', got {unit!r}")
    return unit
