"""What the built-in pixel factors do to frames, and the measures of the views that show it.

Torch is imported only where it is used, so that the scripts' --help is instant.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def gaussian_matrices(sigma: Tensor, reach: Tensor, widest: int, size: int) -> Tensor:
    """(n, size, size) matrices that blur along one axis, `reach` pixels each way, with mirrored borders."""
    import torch

    offsets = torch.arange(-widest, widest + 1, device=sigma.device)
    taps = (-0.5 * (offsets / sigma[:, None].clamp(min=1e-3)) ** 2).exp() * (offsets.abs() <= reach[:, None])
    taps = taps / taps.sum(1, keepdim=True)  # (n, 2 widest + 1)
    period = 2 * size - 2
    source = (torch.arange(size, device=sigma.device)[:, None] + offsets) % period
    source = torch.minimum(source, period - source).expand(len(taps), -1, -1)
    return taps.new_zeros(len(taps), size, size).scatter_add_(2, source, taps[:, None].expand(-1, size, -1))


@lru_cache(maxsize=256)
def blur_matrix(kernel: int, size: int) -> Tensor:
    """The blur R for frames of `size` pixels: OpenCV's Gaussian of that kernel size at 224 px."""
    import torch

    radius = max(kernel - 1, 0) / 2
    sigma, reach = (0.3 * (radius - 1) + 0.8) * size / 224, math.ceil(radius * size / 224)
    return gaussian_matrices(torch.tensor([sigma]), torch.tensor([reach]), reach, size)[0]


def sharpness(views: Tensor) -> Tensor:
    """The mean absolute difference of neighbouring pixels, in grey levels."""
    green = views[:, 1].contiguous()  # one channel tells as much as three
    return (green.diff(dim=1).abs_().mean() + green.diff(dim=2).abs_().mean()) * (255 / 2)
