import pytest
import torch
from torch import nn

from visual_curricula.nets.muon import Muon, orthogonalised


@pytest.mark.parametrize("seed", range(6))
def test_an_update_keeps_the_gradients_directions_and_evens_their_strengths(seed):
    torch.manual_seed(seed)
    rows, columns = torch.randint(2, 24, (2,)).tolist()
    left, _, right = torch.linalg.svd(torch.randn(3, rows, columns), full_matrices=False)
    strengths = torch.logspace(0, -2, min(rows, columns)) * 10.0 ** (seed - 3)
    in_those_directions = left.mT @ orthogonalised(left * strengths @ right) @ right.mT
    evened = in_those_directions.diagonal(dim1=1, dim2=2)
    assert evened.min() > 0.65 and evened.max() < 1.25
    assert torch.allclose(in_those_directions, evened.diag_embed(), atol=1e-3)


def test_steps_are_those_of_torchs_muon_for_layers_and_of_adam_for_biases():
    torch.manual_seed(0)
    shapes = [(8, 4, 3, 3), (8, 4, 3, 3), (20, 6), (8,)]
    ours = [nn.Parameter(torch.randn(shape)) for shape in shapes]
    ours[0].data = ours[0].data.contiguous(memory_format=torch.channels_last)
    theirs = [nn.Parameter(each.detach().clone().reshape(len(each), -1).squeeze()) for each in ours]
    start = [each.detach().clone() for each in theirs]
    optimizers = [
        Muon(ours, lr=0.02, momentum=0.9, weight_decay=0.1),
        torch.optim.Muon(theirs[:3], lr=0.02, momentum=0.9, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(theirs[3:], lr=0.02, betas=(0.9, 0.95)),
    ]
    for _ in range(4):
        for weight, twin in zip(ours, theirs, strict=True):
            weight.grad = torch.randn(weight.shape)
            twin.grad = weight.grad.clone().view(twin.shape)
        for optimizer in optimizers:
            optimizer.step()
    for weight, twin, before in zip(ours, theirs, start, strict=True):
        assert (weight.reshape(twin.shape) - twin).norm() < 0.03 * (twin - before).norm()  # torch's is in bfloat16


def test_a_layer_with_no_gradient_only_decays():
    weight = nn.Parameter(torch.ones(3, 4))
    weight.grad = torch.zeros(3, 4)
    Muon([weight], lr=0.5, momentum=0.9, weight_decay=0.1).step()
    assert torch.allclose(weight, torch.full((3, 4), 0.95))
