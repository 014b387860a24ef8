"""LARS (You et al. 2017), the optimiser of SimCLR's published recipe."""

from collections.abc import Iterable
from typing import Any

import torch

TRUST = 0.001


class LARS(torch.optim.Optimizer):
    """SGD with momentum, in which each layer's gradient is first scaled to a fixed share of the length of its weights.

    As in SimCLR, biases and batch norm's weights are neither scaled nor decayed.
    """

    def __init__(self, weights: Iterable[Any], lr: float, momentum: float, weight_decay: float) -> None:
        super().__init__(weights, dict(lr=lr, momentum=momentum, weight_decay=weight_decay))

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if layers := [weight for weight in weights if weight.dim() > 1]:
                gradients = [weight.grad for weight in layers]
                torch._foreach_add_(gradients, layers, alpha=group["weight_decay"])
                length, gradient_length = (torch.stack(torch._foreach_norm(each)) for each in (layers, gradients))
                scales = torch.where((length > 0) & (gradient_length > 0), TRUST * length / gradient_length, 1)
                torch._foreach_mul_(gradients, scales.unbind())
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
            velocities = [self.state[weight]["velocity"] for weight in weights]
            torch._foreach_mul_(velocities, group["momentum"])
            torch._foreach_add_(velocities, [weight.grad for weight in weights], alpha=group["lr"])
            torch._foreach_sub_(weights, velocities)
