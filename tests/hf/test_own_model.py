"""A bare CRF in a `PreTrainedModel` that knows nothing of it."""

import pytest
import torch
from transformers import BertModel, BertPreTrainedModel

from chaincrf import CRF


class Own(BertPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.bert = BertModel(config, add_pooling_layer=False)
        self.crf = CRF(config.num_labels)
        self.post_init()


@pytest.fixture(autouse=True)
def raw_memory_holds_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def is_drawn(weight):
    return 0.03 < weight.abs().max() <= 0.1 and weight.requires_grad


def test_a_crf_that_the_checkpoint_lacks_is_drawn(encoder):
    assert all(map(is_drawn, Own.from_pretrained(encoder(), num_labels=20).crf.parameters()))


def test_what_the_checkpoint_has_is_kept_and_the_rest_drawn(encoder, tmp_path):
    model = Own.from_pretrained(encoder(), num_labels=20)
    torch.nn.init.normal_(model.crf.transitions)
    state = {name: w for name, w in model.state_dict().items() if name != "crf.end_transitions"}
    model.save_pretrained(tmp_path, state_dict=state)
    loaded = Own.from_pretrained(tmp_path).crf
    assert torch.equal(loaded.transitions, model.crf.transitions)
    assert torch.equal(loaded.start_transitions, model.crf.start_transitions)
    assert is_drawn(loaded.end_transitions)
    resized = Own.from_pretrained(tmp_path, num_labels=21, ignore_mismatched_sizes=True)
    assert all(map(is_drawn, resized.crf.parameters()))


def test_the_model_s_own_initialisation_has_the_last_word(encoder):
    class Forbidding(Own):
        def _init_weights(self, module):
            if isinstance(module, CRF):
                module.transitions.data[0] = -1e4

    transitions = Forbidding.from_pretrained(encoder(), num_labels=20).crf.transitions
    assert (transitions[0] == -1e4).all() and is_drawn(transitions[1:])
