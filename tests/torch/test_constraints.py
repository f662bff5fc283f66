import copy
import io
import pickle

import pytest
import torch
import torchcrf

from chaincrf import CRF, TagSet

BIOES = TagSet.for_types(["LOC", "PER"], "BIOES")
BIO = TagSet(["O", "B-X", "I-X"])


def indices(tagset, labels):
    return torch.tensor([[tagset.labels.index(label) for label in labels.split()]])


@pytest.mark.parametrize("scale", [1, 1e3, 1e8, 1e37])
@pytest.mark.interpreted(1)
def test_no_score_buys_an_illegal_path(backend, scale):
    crf = CRF(len(BIOES), True, constraints=BIOES)
    torch.nn.init.normal_(crf.transitions, std=scale)
    emissions, mask = torch.randn(8, 12, len(BIOES)) * scale / 4, torch.rand(8, 12) > 0.3
    mask[:, 0] = True
    chain = crf.distribution(emissions, mask)
    paths = torch.cat([chain.top_k(3).tags, chain.sample(5)], 1)
    assert ((paths >= 0) == mask[:, None]).all()
    for path in [*crf.decode(emissions, mask), *paths.flatten(0, 1).tolist()]:
        assert not BIOES.illegal_moves([tag for tag in path if tag >= 0])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("O O I-LOC E-LOC", "position 2: O -> I-LOC"),
        ("E-PER O O O", "position 0: start -> E-PER"),
        ("O O O B-PER", "position 3: B-PER -> end"),
        ("B-PER I-PER O O", "position 2: B-PER -> O"),
    ],
)
def test_a_gold_path_that_breaks_them_is_named(backend, labels, message):
    crf = CRF(len(BIOES), True, constraints=BIOES)
    tags = torch.cat([indices(BIOES, "O O O O"), indices(BIOES, labels)])
    emissions, mask = torch.randn(2, 4, len(BIOES)), torch.tensor([[1, 0, 1, 1]] * 2)
    for method in (crf, crf.loss):
        with pytest.raises(ValueError, match=f"row 1, {message} is not allowed"):
            method(emissions, tags, mask)
    assert crf.distribution(emissions, mask).log_prob(tags).isneginf().tolist() == [False, True]


def test_constrain_loss_false_constrains_all_but_the_losses(backend):
    crf, plain = CRF(3, True, constraints=BIO, constrain_loss=False), CRF(3, True)
    plain.load_state_dict(crf.state_dict())
    emissions, tags = torch.tensor([[[1.0, 0, 5], [0, 3, 5]]]), indices(BIO, "I-X I-X")
    assert crf(emissions, tags) == plain(emissions, tags)
    assert crf.loss(emissions, tags) == plain.loss(emissions, tags)
    assert crf.partial_loss(emissions, emissions > 4) == plain.partial_loss(
        emissions, emissions > 4
    )
    assert (crf.decode(emissions), plain.decode(emissions)) == ([[1, 2]], [[2, 2]])
    assert crf.distribution(emissions).marginals()[0, 0, 2] == 0


@pytest.mark.parametrize("types", [1, 12])
@pytest.mark.interpreted(1)
def test_fillers_change_no_result_whatever_their_scores(backend, types):
    plain = TagSet.for_types(map(str, range(types)), "BIOS")
    filled = TagSet(["<pad>", *plain.labels, "X", "[CLS]"])
    big, small = (CRF(len(x), True, constraints=x) for x in (filled, plain))
    state = {name: weight[1:-2] for name, weight in big.state_dict().items()}
    small.load_state_dict(state | {"transitions": state["transitions"][:, 1:-2]})
    scores = torch.randn(3, 6, len(plain), requires_grad=True)
    padded = torch.nn.functional.pad(scores, (1, 2), value=200.0)
    tags = small.distribution(scores).sample(1)[:, 0]
    assert big.decode(padded) == (small.distribution(scores).viterbi().tags + 1).tolist()
    losses = big.loss(padded, tags + 1), small.loss(scores, tags)
    torch.testing.assert_close(*([x, torch.autograd.grad(x, scores)] for x in losses))
    with pytest.raises(ValueError, match=r"start -> <pad> is not allowed.*only fill a place"):
        big.loss(padded, tags * 0)


def test_a_set_that_forbids_nothing_says_so_at_the_caller_s_line():
    with pytest.warns(UserWarning, match="forbid nothing") as caught:
        CRF(3, constraints=TagSet(["O", "B.X", "I.X"]))
    assert caught[0].filename == __file__


def made_on_meta(_):
    with torch.device("meta"):
        crf = CRF(3, True, constraints=BIO)
    crf.to_empty(device="cpu").reset_parameters()
    return crf


def saved_and_loaded(crf):
    stream = io.BytesIO()
    torch.save(crf, stream)
    return torch.load(io.BytesIO(stream.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "change",
    [
        lambda crf: crf.to(torch.bfloat16),
        lambda crf: crf.double(),
        copy.deepcopy,
        lambda crf: pickle.loads(pickle.dumps(crf)),
        saved_and_loaded,
        made_on_meta,
    ],
)
def test_they_survive(change):
    crf = change(CRF(3, True, constraints=BIO))
    assert crf.decode(torch.tensor([[[0.0, 1, 5]]])) == [[1]]


def test_a_layer_made_in_inference_mode_can_be_given_weights_and_trained():
    with torch.inference_mode():
        crf = CRF(3, True, constraints=BIO)
    crf.load_state_dict(CRF(3).state_dict(), assign=True)
    crf.loss(torch.zeros(1, 2, 3), indices(BIO, "B-X I-X")).backward()
    assert crf.transitions.grad[0, 2] == 0 and crf.transitions.grad[1, 2] < 0


def test_the_state_dict_is_still_pytorch_crfs():
    crf, theirs = CRF(3, constraints=BIO), torchcrf.CRF(3)
    theirs.load_state_dict(crf.state_dict())
    assert torch.equal(theirs.transitions, crf.transitions)
    assert theirs.transitions.isfinite().all()


ALL = torch.ones(3, 3).bool()


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (BIOES, "9 labels, but num_tags is 3"),
        (["O", "B-X", "I-X"], r"TagSet\(labels\)"),
        (ALL, "three boolean masks"),
        ([(0, 1), (1, 2), (2, 0)], "transitions mask.*boolean with shape"),
        ((ALL.float(), ALL[0], ALL[0]), "transitions mask.*got torch.float32"),
        ((ALL, ALL[0], ALL[0, :2]), r"end mask.*shape \(3,\)"),
        ((ALL.to("meta"), ALL[0], ALL[0]), "meta device"),
    ],
)
def test_bad_constraints_are_named(constraints, message):
    with pytest.raises(ValueError, match=message):
        CRF(3, constraints=constraints)


def test_assigning_constraints_is_refused_and_not_ignored():
    with pytest.raises(AttributeError, match="make a new one"):
        CRF(3).constraints = BIO
    own = type("Own", (CRF,), {})(3)
    own.constraints = BIO
    assert own.constraints is BIO
