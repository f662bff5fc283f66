"""`torch.func`, autocast and checkpointing give what a plain call gives, or raise."""

import functools

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils import checkpoint

from tests.torch.export.models import LOSSES, SEARCHES, Model, batch, with_gradients


def squared(model):
    def run(parameters, *inputs):
        return func.functional_call(model, parameters, inputs).pow(2).sum()

    return run


def plain_gradients(model, inputs):
    return dict(
        zip(sorted(dict(model.named_parameters())), with_gradients(model, inputs)[1], strict=True)
    )


@pytest.mark.parametrize("name", LOSSES)
def test_grad_and_gradients_for_each_item(name):
    model, items = Model(LOSSES[name]), [batch(2, 5) for _ in range(3)]
    expected = [plain_gradients(model, item) for item in items]
    gradient, parameters = func.grad(squared(model)), dict(model.named_parameters())
    assert_close(gradient(parameters, *items[0]), expected[0])
    stacked = [torch.stack(parts, 1) for parts in zip(*items, strict=True)]
    each = func.vmap(gradient, (None, 1, 1, 1))(parameters, *stacked)
    assert_close(each, {key: torch.stack([one[key] for one in expected]) for key in each})


@pytest.mark.parametrize("name", LOSSES | SEARCHES)
def test_vmap_over_an_ensemble(name):
    models, inputs = [Model((LOSSES | SEARCHES)[name]) for _ in range(2)], batch(2, 5)
    torch.nn.init.normal_(models[1].crf.transitions)
    parameters, _ = func.stack_module_state(models)
    results = func.vmap(lambda one: func.functional_call(models[0], one, inputs))(parameters)
    for index, model in enumerate(models):
        mine = [part[index] for part in results] if type(results) is tuple else results[index]
        assert_close(mine, model(*inputs))


def test_vmap_over_the_tags_alone_and_backward_through_it():
    model, (features, _, mask) = Model(LOSSES["loss"]), batch(2, 5)
    tags = torch.stack([batch(2, 5)[1] for _ in range(3)])
    mapped = func.vmap(model, (None, 0, None))(features, tags, mask)
    looped = torch.stack([model(features, one, mask) for one in tags])
    assert_close(mapped, looped)
    assert_close(*(torch.autograd.grad(x.sum(), model.crf.transitions) for x in (mapped, looped)))


def test_sample_weight_keeps_its_derivative_where_requires_grad_does_not_show_it():
    (_, tags, mask), crf = batch(2, 5), Model(None).crf
    emissions, weights = torch.randn(2, 5, crf.num_tags), torch.rand(2)
    expected = crf.loss(emissions, tags, mask, reduction="none").detach() / 2

    class Weighted(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.crf = crf

        def forward(self, weights, emissions=emissions, tags=tags, mask=mask):
            return self.crf.loss(emissions, tags, mask, sample_weight=weights)

    loss = Weighted()
    assert_close(func.grad(lambda w: func.vmap(loss)(w).sum())(weights[None])[0], expected)
    inner = func.grad_and_value(loss, argnums=1)
    assert_close(func.grad(lambda w: inner(w, emissions)[1])(weights), expected)
    with forward_ad.dual_level():
        dual = loss(forward_ad.make_dual(weights, torch.ones(2)))
        assert_close(forward_ad.unpack_dual(dual).tangent, expected.sum())
    exported = torch.export.export(loss, (weights, emissions, tags, mask)).module()
    leaf = weights.clone().requires_grad_()
    assert_close(torch.autograd.grad(exported(leaf, emissions, tags, mask), leaf)[0], expected)


def test_a_hessian_in_reverse_mode():
    model, (features, tags, mask) = Model(LOSSES["loss"]), batch(2, 3)
    loss = functools.partial(model, tags=tags, mask=mask)
    expected = torch.autograd.functional.hessian(loss, features)
    assert expected.abs().sum() > 0
    assert_close(func.jacrev(func.jacrev(loss))(features), expected)


@pytest.mark.parametrize("name", ["loss", "forward none", "entropy"])
def test_a_vectorised_jacobian(name):
    model, (features, tags, mask) = Model(LOSSES[name]), batch(2, 3)
    query = functools.partial(model, tags=tags, mask=mask)
    jacobian = functools.partial(torch.autograd.functional.jacobian, query, features)
    assert_close(jacobian(vectorize=True), jacobian())


def test_decode_inside_grad():
    model = Model(lambda crf, e, tags, mask: crf.loss(e, torch.tensor(crf.decode(e))))
    inputs, parameters = batch(2, 5), dict(model.named_parameters())
    assert_close(func.grad(squared(model))(parameters, *inputs), plain_gradients(model, inputs))


def test_batched_gradients_of_an_eager_loss():
    model = Model(LOSSES["loss"])
    loss, leaf, factors = model(*batch(2, 3)), model.crf.transitions, torch.tensor([2.0, 3])
    both = func.vmap(lambda v: torch.autograd.grad(loss, leaf, v, retain_graph=True)[0])(factors)
    assert_close(both, factors[:, None, None] * torch.autograd.grad(loss, leaf)[0])


@pytest.mark.parametrize("exported", [False, True])
def test_forward_mode_raises(exported):
    model, (features, tags, mask) = Model(LOSSES["loss"]), batch(2, 3)
    if exported:
        model = torch.export.export(model, (features, tags, mask)).module()
    with pytest.raises(NotImplementedError):
        func.jvp(lambda x: model(x, tags, mask), (features,), (features,))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError):
        model(forward_ad.make_dual(features, features.clone()), tags, mask)


def test_an_exported_program_has_its_second_derivative():
    model, (features, tags, mask) = Model(LOSSES["loss"]), batch(2, 3)
    exported = torch.export.export(model, (features, tags, mask)).module()
    hessians = [
        torch.autograd.functional.hessian(
            lambda x, m=m: m(x, tags, mask) + x.pow(4).sum(), features
        )
        for m in (model, exported)
    ]
    assert_close(*hessians)


@pytest.mark.parametrize("compiled", [False, True])
def test_under_autocast_the_crf_stays_in_float32(compiled):
    model, (features, tags, mask) = Model(LOSSES["loss"]), batch(2, 5)
    torch.compiler.reset()
    run = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    with torch.autocast("cpu", torch.bfloat16):
        loss, emissions = run(features, tags, mask), model.linear(features)
    expected = model.crf.loss(emissions.float(), tags, mask)
    assert emissions.dtype is torch.bfloat16
    assert_close(loss, expected)
    assert_close(*(torch.autograd.grad(x, model.crf.transitions) for x in (loss, expected)))


@pytest.mark.skipif(torch.__version__ < "2.5", reason="torch has no selective checkpointing")
@pytest.mark.parametrize("name", ["loss", "forward none", "entropy"])
def test_selective_checkpointing(name):
    model, inputs = Model(LOSSES[name]), batch(2, 5)
    contexts = functools.partial(
        checkpoint.create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default]
    )
    result = checkpoint.checkpoint(model, *inputs, use_reentrant=False, context_fn=contexts)
    result.pow(2).sum().backward()
    gradients = {key: parameter.grad for key, parameter in model.named_parameters()}
    assert_close(gradients, plain_gradients(model, inputs))
