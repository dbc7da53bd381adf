"""The Muon optimizer."""

import pytest
import torch
from helpers import run_python

from flappy_agents.ppo.muon import Muon, orthogonalize


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_orthogonalize_equalizes_singular_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    product = left.T @ orthogonalize(100 * matrix) @ right.T
    torch.testing.assert_close(product, product.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < product.diag().min() <= product.diag().max() < 1.3


@pytest.mark.parametrize("weight_decay", [0, 0.1])
def test_muon_matches_torch_optimizers(weight_decay):
    torch.manual_seed(0)
    initial = [torch.randn(32, 32), torch.randn(2, 32)]
    actual, expected = ([tensor.clone().requires_grad_() for tensor in initial] for _ in range(2))
    optimizers = [
        Muon(actual, lr=0.01, weight_decay=weight_decay),
        torch.optim.Muon(expected[:1], lr=0.1, weight_decay=weight_decay, momentum=0.9, ns_steps=4),
        torch.optim.Adam(expected[1:], lr=0.01),
    ]
    for _ in range(3):
        for first, second in zip(actual, expected, strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (actual[0] - expected[0]).norm() < 0.05 * (expected[0] - initial[0]).norm()  # torch uses bfloat16
    torch.testing.assert_close(actual[1], expected[1])


def test_muon_does_not_import_the_compiler():
    script = """
import sys, torch
from flappy_agents.ppo.muon import Muon
layer = torch.nn.Linear(16, 16)
optimizer = Muon(layer.parameters())
layer(torch.ones(16)).sum().backward()
optimizer.step()
print(len(optimizer.state_dict()["state"]), "torch._dynamo" in sys.modules)
"""
    assert run_python("-c", script).stdout.split() == ["2", "False"]
