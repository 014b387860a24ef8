"""The encoders, by name. Each maps images (n, 3, size, size), or a transformer clips, to features (n, width)."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from visual_curricula.machine.messages import UserError
from visual_curricula.machine.processes import total, world
from presets import Config
from visual_curricula.nets.transformer import SIZES, VideoEncoder

RESNETS = (
    *(f"resnet{depth}" for depth in (18, 34, 50, 101, 152)),
    *("resnext50_32x4d", "resnext101_32x8d", "resnext101_64x4d", "wide_resnet50_2", "wide_resnet101_2"),
)


def small_net() -> nn.Module:
    """Five 3x3 convolutions: it learns in minutes on a laptop."""
    layers: list[nn.Module] = []
    for before, after, stride in ((3, 16, 1), (16, 32, 2), (32, 64, 2), (64, 128, 2), (128, 256, 2)):
        layers += [
            nn.Conv2d(before, after, 3, stride, 1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def image_encoder(arch: str) -> tuple[nn.Module, int]:
    """The encoder and its width."""
    if arch == "small":
        return small_net(), 256
    if arch not in RESNETS:
        raise UserError(f"--arch {arch} is not an image encoder: choose from small, {', '.join(RESNETS)}")
    import torchvision  # here, because it takes a second that the small presets need not pay

    encoder = torchvision.models.get_model(arch)
    width, encoder.fc = encoder.fc.in_features, nn.Identity()
    return encoder, width


def video_encoder(cfg: Config) -> VideoEncoder:
    if cfg.arch not in SIZES:
        raise UserError(f"{cfg.learner} needs a transformer, not --arch {cfg.arch}: choose from {', '.join(SIZES)}")
    return VideoEncoder(SIZES[cfg.arch], cfg.image_size, cfg.clip_frames)


def initial_encoder(cfg: Config) -> tuple[nn.Module, int]:
    """The encoder that a run with this seed starts from. A learner builds it before anything else."""
    torch.manual_seed(cfg.seed)
    if cfg.bn_groups is not None:
        return image_encoder(cfg.arch)
    encoder = video_encoder(cfg)
    return encoder, encoder.size.width


class GroupedBatchNorm(nn.BatchNorm2d):
    """Batch norm within `groups` equal runs of the batch, as if each run lay on a GPU of its own.

    The running statistics follow the groups' mean. The state dict is plain batch norm's.
    """

    def __init__(self, channels: int, groups: int) -> None:
        super().__init__(channels)
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 2:  # in a head
            return self.forward(x[:, :, None, None])[:, :, 0, 0]
        if not self.training or self.groups == 1:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, self.training)
        if torch.compiler.is_compiling():  # plain arithmetic, which fuses with its neighbours
            grouped = _rows_by_group(x, self.groups)
            variance, mean = torch.var_mean(grouped.float(), dim=1, correction=0)
            scale = self.weight * (variance + self.eps).rsqrt()
            out = _images_like(grouped * scale[:, None] + (self.bias - mean * scale)[:, None], x).to(x.dtype)
        else:
            out, mean, variance = _NormaliseGroups.apply(x, self.weight, self.bias, self.groups, self.eps)
        if torch.is_grad_enabled():  # a momentum encoder has no use for running statistics
            assert self.running_mean is not None and self.running_var is not None
            count = x.numel() // x.shape[1] // self.groups
            self.running_mean.lerp_(mean.detach().mean(0), 0.1)
            self.running_var.lerp_(variance.detach().mean(0) * (count / (count - 1)), 0.1)
        return out


def _rows_by_group(images: Tensor, groups: int) -> Tensor:
    """(n, channels, height, width) -> (groups, pixels, channels): no copy, as channels are last in memory."""
    return images.permute(0, 2, 3, 1).reshape(groups, -1, images.shape[1])


def _images_like(rows: Tensor, images: Tensor) -> Tensor:
    return rows.view(images.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)


class _NormaliseGroups(torch.autograd.Function):
    """Torch's own batch-norm kernels, a group at a time, writing into one output."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> tuple[Tensor, ...]:
        out = torch.empty_like(x, memory_format=torch.channels_last)
        rows, out_rows = _rows_by_group(x, groups), _rows_by_group(out, groups)
        mean, inverse_std = weight.new_empty(2, groups, len(weight))
        for g in range(groups):
            outputs = (out_rows[g], mean[g], inverse_std[g])
            torch.native_batch_norm(rows[g], weight, bias, None, None, True, 0.0, eps, out=outputs)
        variance = inverse_std**-2 - eps
        ctx.save_for_backward(rows, weight, mean, inverse_std)
        ctx.eps = eps
        ctx.mark_non_differentiable(mean, variance)
        return out, mean, variance

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        rows, weight, mean, inverse_std = ctx.saved_tensors
        parts = [
            torch.ops.aten.native_batch_norm_backward(
                of_out, rows[g], weight, None, None, mean[g], inverse_std[g], True, ctx.eps, [True] * 3
            )
            for g, of_out in enumerate(_rows_by_group(gradient, len(rows)))
        ]
        of_rows, of_weight, of_bias = (torch.stack(each) for each in zip(*parts, strict=True))
        return _images_like(of_rows, gradient), of_weight.sum(0), of_bias.sum(0), None, None


def group_batch_norms(module: nn.Module, groups: int) -> nn.Module:
    """Put grouped batch norm in place of each fresh, plain one. `groups` counts those of all processes."""
    for name, child in module.named_children():
        if isinstance(child, nn.BatchNorm1d | nn.BatchNorm2d):
            grouped = GroupedBatchNorm(child.num_features, groups // world())
            setattr(module, name, grouped.requires_grad_(child.weight.requires_grad))
        else:
            group_batch_norms(child, groups)
    return module


@torch.no_grad()
def average_running_statistics(statistics: list[Tensor]) -> None:
    """Over the processes, so that the encoder does not depend on how many there are."""
    if world() > 1 and statistics:
        mean = total(torch.cat(statistics)) / world()
        torch._foreach_copy_(statistics, mean.split([len(each) for each in statistics]))


def fold_batch_norms(encoder: nn.Module) -> nn.Module:
    """Make a frozen encoder faster: each batch norm goes into the convolution before it."""
    for parent in list(encoder.eval().modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in pairwise(children):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return encoder
