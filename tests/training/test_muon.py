"""The fast recipe's optimizer, against an SVD and torch's Adam."""

import copy

import pytest
import torch
from torch import nn

from modeling_gpt1 import GPT1ForCausalLM
from modeling_gpt1.training.optimizers import Muon, orthogonalize

from ..tiny import make

SETTINGS = {"lr": 0.1, "betas": (0.9, 0.95), "eps": 1e-8, "weight_decay": 0.0}


def change(model, name, grad, **settings):
    """Return what the first update subtracts from one parameter."""
    parameter = model.get_parameter(name)
    before = parameter.detach().clone()
    parameter.grad = grad
    Muon(model, **SETTINGS | settings).step()
    return before - parameter.detach()


@pytest.mark.parametrize("shape", [(48, 16), (16, 48)])
@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_orthogonalizing_keeps_the_singular_vectors_and_evens_out_the_values(shape, scale):
    torch.manual_seed(0)
    u, _, v = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = u.T @ orthogonalize(u * torch.logspace(0, -2, 16) * scale @ v) @ v.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert 0.65 < values.diag().min() < values.diag().max() < 1.25


def test_a_rare_token_moves_as_far_as_a_common_one():
    model = make(GPT1ForCausalLM)
    grad = torch.randn(50, 16) * torch.logspace(0, -3, 50)[:, None]
    distances = change(model, "model.embed_tokens.weight", grad).norm(dim=1)
    torch.testing.assert_close(distances, distances[:1].expand(50), rtol=0.01, atol=0)
    assert distances[0] == pytest.approx(2 * SETTINGS["lr"], rel=0.3)


def test_queries_keys_and_values_are_orthogonalized_apart():
    name = "model.layers.0.attention.qkv_proj.weight"
    grad = torch.randn(48, 16)
    louder_values = grad * torch.tensor([1, 1, 100]).repeat_interleave(16)[:, None]
    first, second = (change(make(GPT1ForCausalLM), name, x) for x in (grad, louder_values))
    torch.testing.assert_close(first, second)


def test_a_matrix_with_a_zero_gradient_only_decays():
    model = make(GPT1ForCausalLM)
    name = "model.layers.0.mlp.up_proj.weight"
    decay = 0.05 * model.get_parameter(name).detach()
    torch.testing.assert_close(change(model, name, torch.zeros(64, 16), weight_decay=0.5), decay)


def test_a_matrix_keeps_its_momentum():
    torch.manual_seed(0)
    layer = nn.Linear(16, 16, bias=False)
    grad = torch.randn(16, 16)
    optimizer = Muon(layer, **SETTINGS)
    for scale in (1, -0.1):
        layer.weight.grad = scale * grad
        before = layer.weight.detach().clone()
        optimizer.step()
        assert torch.cosine_similarity((before - layer.weight).flatten(), grad.flatten(), dim=0) > 0.7


def test_biases_and_gains_follow_adam_without_decay():
    ours = nn.LayerNorm(8)
    plain = copy.deepcopy(ours)
    optimizers = (
        Muon(ours, **SETTINGS | {"weight_decay": 0.5}),
        torch.optim.Adam(plain.parameters(), 0.025, (0.9, 0.95)),
    )
    for x in torch.randn(5, 3, 8):
        for layer, optimizer in zip((ours, plain), optimizers, strict=True):
            optimizer.zero_grad()
            optimizer.step(lambda layer=layer, x=x: (layer(x) - x).square().sum().backward())
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())
