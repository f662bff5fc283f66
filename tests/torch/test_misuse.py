"""Mistakes that would give a plausible number, and the valid calls that resemble them."""

import copy

import pytest
import torch

from chaincrf import CRF, LinearChain

pytestmark = pytest.mark.filterwarnings("error")

E = torch.linspace(-2, 2, 40).view(2, 4, 5)
TAGS = torch.tensor([[1, 3, 4, 2], [2, 1, 0, 0]])
ON = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]])
CALLS = {
    "forward": lambda crf, mask: crf(E, TAGS, mask),
    "loss": lambda crf, mask: crf.loss(E, TAGS, mask),
    "partial_loss": lambda crf, mask: crf.partial_loss(E, E > -9, mask),
    "decode": lambda crf, mask: crf.decode(E, mask),
    "distribution": lambda crf, mask: crf.distribution(E, mask),
    "LinearChain": lambda crf, mask: LinearChain(E, crf.transitions, mask=mask),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "off", [-10000.0, -10000, -torch.inf, torch.tensor(torch.finfo(torch.half).min).half()]
)
def test_an_additive_mask_is_refused(call, off, monkeypatch):
    monkeypatch.setattr("chaincrf.torch.distribution._MASKS_PASSED", {})
    with pytest.raises(ValueError, match=r"additive attention mask.*pass mask == 0"):
        CALLS[call](CRF(5, True), torch.where(ON == 1, 0, off))


def test_an_additive_mask_with_no_padding_is_noticed():
    with pytest.warns(UserWarning, match="0 everywhere"):
        CRF(5, True).loss(E, TAGS, torch.zeros(2, 4))


@pytest.mark.parametrize("call", ["forward", "loss"])
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64])
@pytest.mark.parametrize("padding", [0, -100])
def test_swapped_tags_and_mask_are_noticed(call, dtype, padding):
    with pytest.warns(UserWarning, match="look swapped") as caught:
        getattr(CRF(5, True), call)(E, ON.to(dtype), TAGS.where(ON == 1, padding))
    assert caught[0].filename == __file__


def test_a_boolean_mask_in_the_place_of_tags_is_noticed_whatever_the_tags():
    with pytest.warns(UserWarning, match="look swapped"):
        CRF(5, True).loss(E, ON.bool(), TAGS.clamp(max=1))


@pytest.mark.parametrize(
    ("tags", "mask"),
    [
        (TAGS, ON),
        (TAGS, ON.float()),
        (TAGS.clamp(max=1), ON),
        (TAGS.clamp(max=1), ON * 2054),  # token ids, with 0 for padding
        (TAGS, ON * 3),
        (TAGS, ON * 0),
    ],
)
def test_valid_masks_pass_in_silence(tags, mask):
    crf = CRF(5, True)
    assert crf.loss(E, tags, mask) == crf.loss(E, tags, mask != 0)


def test_two_tags_may_be_boolean():
    crf = CRF(2, True)
    assert crf(E[..., :2], TAGS > 1, ON) == crf(E[..., :2], (TAGS > 1).long(), ON)


def test_masks_are_read_only_at_first_but_anew_for_another_kind_of_call():
    crf, additive = CRF(5, True), (ON - 1) * 10000
    for _ in range(64):
        crf.loss(E, TAGS, ON)
    assert crf.loss(E, TAGS, additive) == crf.loss(E, TAGS, ON == 0)
    for layer, mask in ((crf, additive.float()), (copy.deepcopy(crf), additive)):
        with pytest.raises(ValueError, match="additive"):
            layer.loss(E, TAGS, mask)
    with torch.no_grad(), pytest.raises(ValueError, match="additive"):
        crf.decode(E, additive)


def test_without_validation_no_mask_is_read():
    crf = CRF(5, True, validate=False)
    assert crf.loss(E, TAGS, ON - 1) == crf.loss(E, TAGS, ON == 0)


@pytest.mark.parametrize(
    "name", ["_validate", "_compute_score", "_compute_normalizer", "_viterbi_decode"]
)
def test_an_override_that_is_never_called_is_named(name):
    mixin = type("Mixin", (), {name: lambda self, *args: None})
    for bases, members in (((CRF,), {name: getattr(mixin, name)}), ((mixin, CRF), {})):
        with pytest.warns(UserWarning, match=f"Own overrides pytorch-crf's {name},") as caught:
            type("Own", bases, members)
        assert caught[0].filename == __file__


def test_weights_that_are_assigned_to_a_layer_on_the_meta_device_are_kept():
    trained, crf = CRF(5), CRF(5, device="meta")
    state = copy.deepcopy(trained.state_dict())
    crf.load_state_dict(state, assign=True)
    torch.testing.assert_close(crf.state_dict(), trained.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("reduction", ["none", "token_mean"])
def test_with_no_ignore_index_the_mask_alone_decides(backend, reduction):
    crf, tags = CRF(5, True), TAGS.where(ON == 1, -100)
    found = crf.loss(E, tags, ON, reduction=reduction, ignore_index=None)
    torch.testing.assert_close(found, -crf(E, TAGS, ON, reduction))
    with pytest.raises(ValueError, match="tag -100 at row 1, position 2"):
        crf.loss(E, tags, reduction=reduction, ignore_index=None)


@pytest.mark.filterwarnings("ignore")
def test_reading_masks_does_not_break_a_graph():
    crf = CRF(5, True)
    compiled = torch.compile(crf.loss, fullgraph=True, backend="eager")
    assert compiled(E, TAGS, ON) == crf.loss(E, TAGS, ON)
    rows = torch.func.vmap(lambda mask: crf(E, TAGS, mask))(torch.stack([ON, ON]))
    torch.testing.assert_close(rows, crf(E, TAGS, ON).expand(2))
