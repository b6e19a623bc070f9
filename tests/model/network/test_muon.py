import pytest
import torch

from labeltool_model.network import muon
from labeltool_model.network.muon import Muon, orthogonalize


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def dtype(request, monkeypatch):
    monkeypatch.setattr(muon, "has_bfloat16", lambda _: request.param is torch.bfloat16)
    torch.manual_seed(0)
    return request.param


@pytest.mark.parametrize("shape", [(8, 24), (24, 8), (1, 5)])
def test_orthogonalize_any_norm_gives_singular_values_near_one(dtype, shape):
    matrices = torch.randn(3, *shape) * torch.tensor([1e-4, 1, 1e4])[:, None, None]
    result = orthogonalize(matrices)
    assert (result.dtype, result.shape) == (dtype, matrices.shape)
    assert (torch.linalg.svdvals(result.float()) - 1).abs().max() < 0.35
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.cosine_similarity(result.float().flatten(1), (left @ right).flatten(1)).min() > 0.95


def test_orthogonalize_zero_matrix_stays_zero(dtype):
    assert not orthogonalize(torch.zeros(1, 4, 6)).any()


def test_muon_linear_and_convolution_weights_approach_the_minimum(dtype):
    weights = [torch.zeros(6, 10), torch.zeros(6, 10), torch.zeros(4, 3, 3, 3)]
    weights[2] = weights[2].to(memory_format=torch.channels_last)
    targets, optimizer = [0.2 * torch.randn_like(weight) for weight in weights], Muon(weights)
    for step in range(100):
        for weight, target in zip(weights, targets, strict=True):
            weight.grad = weight - target
        optimizer.step(0.05 * (1 - step / 100))
    for weight, target in zip(weights, targets, strict=True):
        assert (weight - target).norm() < 0.1 * target.norm()


def test_muon_weight_without_gradient_only_decays(dtype):
    weight = torch.ones(4, 6)
    Muon([weight]).step(0.1)
    assert 0.99 < weight.min() == weight.max() < 1
