"""Batch norm within groups of the batch, so that a run gives the same result on any number of devices."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from visual_curricula.machine.messages import UserError, say
from visual_curricula.machine.processes import total, world
from visual_curricula.runfolder.settings import Config

MOMENTUM = 0.1  # of the running statistics, as in torch's batch norm


def _groups_for(cfg: Config, processes: int, may_rise: bool) -> int | None:
    batch, least = cfg.batch_size, cfg.bn_groups or 0
    choices = range(least, batch) if may_rise else [least]
    return next((g for g in choices if batch % g == 0 and g % processes == 0 and batch >= 2 * g), None)


def most_processes(cfg: Config, gpus: int, may_rise: bool) -> int:
    """The default of --nproc: one for each of as many GPUs as can share the batch and its groups evenly."""
    counts = [n for n in range(1, gpus + 1) if cfg.batch_size % n == 0]
    most = max((n for n in counts if cfg.bn_groups is None or _groups_for(cfg, n, may_rise)), default=1)
    if most < gpus:
        groups = f" in {cfg.bn_groups} batch-norm groups" if cfg.bn_groups and not may_rise else ""
        say(f"note: using {most} of the {gpus} GPUs, as no more can share a batch of {cfg.batch_size}{groups} evenly")
    return most


def fit_groups(cfg: Config, processes: int, may_rise: bool) -> Config:
    """The groups must divide the batch, and the processes the groups. If they `may_rise`, the next fit is taken."""
    batch = cfg.batch_size
    if batch % processes:
        raise UserError(f"{processes} processes cannot share a batch of {batch} evenly: change --batch-size or --nproc")
    if cfg.bn_groups is None:
        return cfg
    groups = _groups_for(cfg, processes, may_rise)
    if groups is None:
        raise UserError(
            f"{cfg.bn_groups} batch-norm groups do not fit: they must cut the batch of {batch} into equal parts of 2 "
            f"or more, and the {processes} processes must divide them. Change --nproc, --batch-size or --bn-groups"
        )
    if groups != cfg.bn_groups:
        say(
            f"note: {groups} batch-norm groups in place of {cfg.bn_groups}, to fit {processes} processes and a batch "
            f"of {batch}. Give runs that you compare with this one --bn-groups {groups}"
        )
    return replace(cfg, bn_groups=groups)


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
        assert self.running_mean is not None and self.running_var is not None
        tracks = torch.is_grad_enabled()  # a momentum encoder has no use for running statistics
        if not torch.compiler.is_compiling():
            running = (self.running_mean, self.running_var) if tracks else (None, None)
            return _NormaliseGroups.apply(x, self.weight, self.bias, *running, self.groups, self.eps)
        grouped = _rows_by_group(x, self.groups)  # plain arithmetic, which the compiler fuses with its neighbours
        variance, mean = torch.var_mean(grouped.float(), dim=1, correction=0)
        if tracks:
            count = grouped.shape[1]
            self.running_mean.lerp_(mean.detach().mean(0), MOMENTUM)
            self.running_var.lerp_(variance.detach().mean(0) * (count / (count - 1)), MOMENTUM)
        scale = self.weight * (variance + self.eps).rsqrt()
        return _images_like(grouped * scale[:, None] + (self.bias - mean * scale)[:, None], x).to(x.dtype)


def _rows_by_group(images: Tensor, groups: int) -> Tensor:
    """(n, channels, height, width) -> (groups, pixels, channels): no copy, as channels are last in memory."""
    return images.permute(0, 2, 3, 1).reshape(groups, -1, images.shape[1])


def _images_like(rows: Tensor, images: Tensor) -> Tensor:
    return rows.view(images.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)


class _NormaliseGroups(torch.autograd.Function):
    """Torch's own batch-norm kernels, a group at a time, writing into one output."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        groups: int,
        eps: float,
    ) -> Tensor:
        out = torch.empty_like(x, memory_format=torch.channels_last)
        rows, out_rows = _rows_by_group(x, groups), _rows_by_group(out, groups)
        mean, inverse_std = weight.new_empty(2, groups, len(weight))
        for g in range(groups):
            # Applied one after another, these momenta give every group the same weight, and MOMENTUM in all.
            momentum = MOMENTUM / (groups - MOMENTUM * (groups - 1 - g))
            outputs = (out_rows[g], mean[g], inverse_std[g])
            torch.native_batch_norm(rows[g], weight, bias, running_mean, running_var, True, momentum, eps, out=outputs)
        ctx.save_for_backward(rows, weight, mean, inverse_std)
        ctx.eps = eps
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        rows, weight, mean, inverse_std = ctx.saved_tensors
        parts = [
            torch.ops.aten.native_batch_norm_backward(
                of_out, rows[g], weight, None, None, mean[g], inverse_std[g], True, ctx.eps, [True] * 3
            )
            for g, of_out in enumerate(_rows_by_group(gradient, len(rows)))
        ]
        of_rows, of_weights, of_biases = zip(*parts, strict=True)
        of_weight, of_bias = torch.stack(of_weights + of_biases).view(2, len(rows), -1).sum(1)
        return _images_like(torch.stack(of_rows), gradient), of_weight, of_bias, None, None, None, None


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
def average_running_statistics(learner: nn.Module) -> None:
    """Over the processes, so that the encoder does not depend on how many there are."""
    if world() == 1:
        return
    layers = [layer for layer in learner.modules() if isinstance(layer, nn.BatchNorm2d) and layer.weight.requires_grad]
    statistics: list[Any] = [each for layer in layers for each in (layer.running_mean, layer.running_var)]
    if statistics:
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
