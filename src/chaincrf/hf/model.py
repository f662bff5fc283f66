"""An encoder, a linear layer and a CRF over the words."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils.generic import ModelOutput

from chaincrf.errors import InputError, warn
from chaincrf.hf import adapters
from chaincrf.hf.config import CRFConfig, pooling_of, tagset_of
from chaincrf.hf.default_rate import use_default_rate
from chaincrf.hf.encoder import build_encoder, copy_placement, load_encoder, output_width
from chaincrf.hf.masks import IGNORED, chain_mask, check_labels, numbers_windows
from chaincrf.hf.pooling import pool
from chaincrf.hf.windows import encode_windows
from chaincrf.tags.schemes import TagSet, forbids_nothing, warn_if_unconstrained
from chaincrf.torch.layer import CRF


@dataclass
class CRFOutput(ModelOutput):
    """What `CRFForTokenClassification` returns.

    Attributes:
        loss: the negative log-likelihood per word, if there are labels.
        logits: (B, L, T), the emissions. Their argmax is not the model's answer.
        tags: (B, L), the best path, with -100 where the CRF does not run. A row that has no
            path or holds NaN has -1 at its words. None in training mode.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    tags: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None


class CRFForTokenClassification(PreTrainedModel):  # type: ignore[no-untyped-call]
    """A token classifier whose head is a CRF, constrained by its labels' scheme.

    `from_encoder` makes a new one, and `from_pretrained` loads a saved one. Under an optimizer
    with one learning rate for all weights, as `Trainer`'s is, the CRF learns at 0.01.

    Attributes:
        encoder: the `AutoModel`, without a pooler or a decoder.
        classifier: the linear layer that gives the emissions.
        crf: the `CRF`. It loads in float32 whatever the dtype of the rest.
        tagset: the labels and their scheme.
    """

    config_class = CRFConfig
    base_model_prefix = "encoder"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = True
    # In bfloat16 a transition of 4 changes in steps of 0.03, which is more than a learning rate.
    _keep_in_fp32_modules_strict = ["crf"]  # noqa: RUF012
    # Only the encoder has attention layers, and it checks the implementation itself.
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = True
    _has_new_head = False

    def __init__(self, config: CRFConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        text_config = config.text_config
        if text_config is None:
            raise InputError(
                f"{config.name_or_path or 'this config'} holds no CRF model. To start one from an "
                "encoder, call CRFForTokenClassification.from_encoder(name_or_folder, labels)"
            )
        if encoder is None:
            encoder = build_encoder(text_config)
        self.tagset = tagset = tagset_of(config)
        config.scheme = tagset.scheme  # A later release might resolve "auto" differently.
        self.encoder = encoder
        self.dropout = nn.Dropout(config.classifier_dropout)
        self.classifier = nn.Linear(output_width(text_config), len(tagset), dtype=encoder.dtype)
        self.crf = CRF(
            len(tagset),
            batch_first=True,
            constraints=None if forbids_nothing(tagset) else tagset,
            constrain_loss=config.constrain_loss,
            dtype=torch.promote_types(encoder.dtype, torch.float32),
        )
        if _has_quantised_encoder(config):
            # Keeps the classifier from being quantised when this model is loaded again.
            self._keep_in_fp32_modules = ["classifier"]
            self.classifier.float()
        self.post_init()  # type: ignore[no-untyped-call]
        use_default_rate(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        use_default_rate(self)

    @classmethod
    def from_encoder(
        cls,
        name_or_folder: str | os.PathLike[str],
        labels: Sequence[str] | TagSet,
        *,
        unit: str = "word",
        constrain_loss: bool = True,
        classifier_dropout: float = 0.1,
        pooling: str | None = None,
        **kwargs: Any,
    ) -> "CRFForTokenClassification":
        """A new model over a pretrained encoder. Any head that the checkpoint has is left out.

        Args:
            labels: the labels in the order of their indices, or a `TagSet` to name their scheme.
            unit, constrain_loss, classifier_dropout: see `CRFConfig`.
            pooling: see `CRFConfig`. By default "first", with a warning if the encoder is causal.
            kwargs: for `AutoModel.from_pretrained`. `dtype` is float32 unless it is given.
        """
        tagset = labels if isinstance(labels, TagSet) else TagSet(labels)
        if tagset is not labels and tagset.scheme == "none":
            warn_if_unconstrained(tagset)
        config = CRFConfig(
            scheme=tagset.scheme,
            unit=unit,
            constrain_loss=constrain_loss,
            classifier_dropout=classifier_dropout,
            pooling="first" if pooling is None else pooling,
            id2label=dict(enumerate(tagset.labels)),
            label2id={label: index for index, label in enumerate(tagset.labels)},
        )
        encoder, config.text_config, _ = load_encoder(name_or_folder, kwargs)
        if pooling is None and any(getattr(m, "is_causal", False) for m in encoder.modules()):
            warn(
                "This encoder is causal, so a word's first piece has not seen the rest of the "
                "word. Pass pooling='last', or pooling='first' to keep that."
            )
        config.name_or_path = os.fspath(name_or_folder)
        model = cls(config, encoder)
        model._has_new_head = True
        copy_placement(encoder, model)
        # Weights that are offloaded lie on the meta device.
        device = next((w.device for w in encoder.parameters() if not w.is_meta), "cpu")
        model.classifier.to(device)
        model.crf.to(device)
        model.train(False)
        return model

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # PEFT assigns this once it has adapted a model, and offers no other hook.
        if name == "peft_config" and self._has_new_head:
            adapters.add_head(self)

    def _init_weights(self, module: nn.Module) -> None:
        # from_pretrained skips the layers' own initialisation, and calls this for missing weights.
        if isinstance(module, CRF):
            module.reset_parameters()
        elif isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=0.02)
            nn.init.zeros_(module.bias)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        word_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        return_dict: bool | None = None,
        word_of_piece: Tensor | None = None,
        window_of_piece: Tensor | None = None,
        **kwargs: Any,
    ) -> CRFOutput | tuple[Any, ...]:
        """The `loss`, the emissions as `logits`, and in evaluation mode the best `tags`.

        The loss is the negative log-likelihood per word. `tags` is (B, L), with -100 where no word
        starts. Use it as the answer, and not the argmax of `logits`.

        Args:
            labels: (B, L), a tag for each word's first sub-word and -100 elsewhere.
            word_mask: (B, L), non-zero at each word's first sub-word. Without it, the chain runs
                over the positions whose label is not -100.
            num_items_in_batch: the loss's divisor. `Trainer` passes the number of words in all
                accumulated batches on all devices.
            word_of_piece: (B, L), each sub-word's word, or -1 for none. It is needed only for a
                `pooling` other than "first".
            window_of_piece: (B, L), each sub-word's window from 1, or 0 for padding. The encoder
                reads each window alone, and the CRF the whole row. `CRFCollator` makes it.
            kwargs: further inputs of the encoder.
        """
        mask = chain_mask(attention_mask, labels, word_mask)
        given = {
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "token_type_ids": token_type_ids,
            "position_ids": position_ids,
            "inputs_embeds": inputs_embeds,
        }
        kwargs.update({name: value for name, value in given.items() if value is not None})
        for name in ("output_hidden_states", "output_attentions"):
            if kwargs.get(name) is None and getattr(self.config, name):
                kwargs[name] = True
        kwargs["return_dict"] = True
        if window_of_piece is None and numbers_windows(attention_mask):
            window_of_piece = attention_mask
        if window_of_piece is None:
            encoded = self.encoder(**kwargs)
        else:
            encoded = encode_windows(self.encoder, kwargs, window_of_piece)
        hidden = self.dropout(encoded[0])
        if _has_quantised_encoder(self.config):
            hidden = hidden.to(self.classifier.weight.dtype)
        logits = pool(self.classifier(hidden), word_of_piece, pooling_of(self.config))

        # Under a device_map, the inputs lie on the first device and the head on the last.
        mask = mask.to(logits.device)
        loss = tags = None
        if labels is not None:
            loss = self._loss(logits, labels.to(logits.device), mask, num_items_in_batch)
        elif num_items_in_batch is not None and logits.requires_grad:
            # Trainer has kept the labels, for label smoothing or for a compute_loss_func.
            logits.register_hook(self._refuse_loss_without_crf)  # type: ignore[no-untyped-call]
        if not self.training:
            best = self.crf.distribution(logits.detach(), mask).viterbi().tags
            tags = best.masked_fill(~mask, IGNORED)
        output = CRFOutput(
            loss, logits, tags, encoded.get("hidden_states"), encoded.get("attentions")
        )
        as_dict = self.config.return_dict if return_dict is None else return_dict
        return output if as_dict else output.to_tuple()

    def _refuse_loss_without_crf(self, _: Tensor) -> None:
        """Raise if the backward pass has come to the emissions without passing the CRF."""
        if self.crf.transitions.grad is None:
            raise InputError(
                "Trainer's loss does not train the CRF. label_smoothing_factor would train a "
                "softmax in its place: set it to 0. A compute_loss_func must use model.crf"
            )

    def _loss(
        self, logits: Tensor, labels: Tensor, mask: Tensor, count: Tensor | int | None
    ) -> Tensor:
        if self.training and hasattr(self, "peft_config") and not torch.compiler.is_compiling():
            if not self.crf.transitions.requires_grad:
                warn(
                    "PEFT has frozen the CRF, which is neither trained nor saved with the adapter. "
                    'Add "crf" to modules_to_save.'
                )
            if self._has_new_head:  # PEFT does not tell the model when it adds an adapter.
                adapters.refuse_other_models(self)
        if self.crf.validate and not torch.compiler.is_compiling():
            check_labels(labels, mask, counted=count is not None)
        # With no ignore_index, a word labelled -100 is an error, and not silently left out.
        if count is None:
            return self.crf.loss(logits, labels, mask, reduction="token_mean", ignore_index=None)
        total = self.crf.loss(logits, labels, mask, reduction="sum", ignore_index=None)
        return total / torch.as_tensor(count, device=total.device).clamp(min=1)


def _has_quantised_encoder(config: Any) -> bool:
    """Whether the encoder is quantised and the head is not, as after `from_encoder`."""
    return getattr(config.text_config, "quantization_config", None) is not None
