"""The main paper's learners: MoCo v2, Temp-MoCo and ESS, which are one class, and BYOL.

A learner is a module with an `encoder`, which is what evaluation scores, and a `chance` loss. It turns a
batch into a loss and embeddings, whose spread the log watches for collapse. It may add measures for the
log. To add one, write such a class, name it in learners.py and give it a recipe in presets.py.
"""

import copy
import math
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data import Batch
from visual_curricula.nets.encoders import initial_encoder
from visual_curricula.machine.hardware import to_device
from visual_curricula.machine.processes import gather, mine
from presets import Config

Network = TypeVar("Network", bound=nn.Module)
Output = tuple[Tensor, Tensor, dict[str, Tensor]]  # loss, (n, dim) embeddings, measures for the log


def mlp(before: int, hidden: int, after: int, batch_norm: bool = False) -> nn.Sequential:
    norm = [nn.BatchNorm1d(hidden)] if batch_norm else []
    return nn.Sequential(nn.Linear(before, hidden), *norm, nn.ReLU(inplace=True), nn.Linear(hidden, after))


def momentum_copy(online: Network) -> Network:
    return copy.deepcopy(online).requires_grad_(False)


@torch.no_grad()
def follow(target: nn.Module, online: nn.Module, momentum: float) -> None:
    """target = momentum x target + (1 - momentum) x online."""
    torch._foreach_lerp_(list(target.parameters()), list(online.parameters()), 1 - momentum)


def embed_shuffled(encoder: nn.Module, head: nn.Module, views: Tensor, batch: Batch) -> Tensor:
    """Unit embeddings of all processes' `views`, (batch, dim), each made in a random batch-norm group.

    Otherwise a pair would share its group's statistics, and the model could match it by those alone.
    """
    everyones = gather(views.permute(0, 2, 3, 1))
    order = batch.rng("shuffle").permutation(len(everyones))
    shuffle, back = to_device(order, views.device), to_device(order.argsort(), views.device)
    shuffled = everyones.index_select(0, shuffle[mine(len(order))]).permute(0, 3, 1, 2)
    return gather(F.normalize(head(encoder(shuffled)).float()))[back]


def nearby(poses: Tensor, others: Tensor, metres: float, degrees: float) -> Tensor:
    """Equation 3: (n, m) bool, strictly within both thresholds. An unknown pose, NaN, is near nothing."""
    distance = torch.cdist(poses[:, :3], others[:, :3])
    cos_half_angle = (poses[:, 3:] @ others[:, 3:].T).abs_().clamp_(max=1)  # q and -q are one rotation
    return (distance < metres) & (cos_half_angle > math.cos(math.radians(degrees) / 2))


class MoCo(nn.Module):
    """MoCo v2. It is Temp-MoCo when the second view is a neighbouring frame's, and ESS given thresholds."""

    queue: Tensor
    queue_poses: Tensor
    queue_recordings: Tensor

    def __init__(self, cfg: Config) -> None:
        super().__init__()
        assert cfg.moco_dim and cfg.moco_k and cfg.moco_t and cfg.moco_m is not None
        self.momentum, self.temperature, self.chance = cfg.moco_m, cfg.moco_t, math.log(cfg.moco_k + 1)
        self.thresholds = None if cfg.ess_distance is None else (cfg.ess_distance, cfg.ess_angle or 0.0)
        self.encoder, width = initial_encoder(cfg)
        self.head = mlp(width, cfg.hidden_dim or width, cfg.moco_dim)
        self.key_encoder, self.key_head = momentum_copy(self.encoder), momentum_copy(self.head)
        self.register_buffer("queue", F.normalize(torch.randn(cfg.moco_k, cfg.moco_dim)))
        if self.thresholds:  # the queue's first noise is of no recording, so it is never positive
            self.register_buffer("queue_poses", torch.zeros(cfg.moco_k, 7, dtype=torch.float64))
            self.register_buffer("queue_recordings", torch.full((cfg.moco_k,), -1, dtype=torch.int32))

    def forward(self, batch: Batch) -> Output:
        with torch.no_grad():
            follow(self.key_encoder, self.encoder, self.momentum)
            follow(self.key_head, self.head, self.momentum)
            keys = embed_shuffled(self.key_encoder, self.key_head, batch.views[1], batch)  # (batch, dim)
        queries = F.normalize(self.head(self.encoder(batch.views[0])).float())  # (n, dim)
        rows, measures = mine(len(keys)), {}

        with torch.autocast(keys.device.type, enabled=False):
            scaled, queue = queries / self.temperature, self.queue.clone()  # the original changes below
            own, queued = (scaled * keys[rows]).sum(1), scaled @ queue.T  # (n,), (n, queue)
            positive = own  # Equation 1
            if self.thresholds:  # Equation 4: the mean over the positives
                near = nearby(batch.poses[rows], self.queue_poses, *self.thresholds)
                near &= batch.recordings[rows, None] == self.queue_recordings
                count = 1 + near.sum(1)
                positive = (own + (queued * near).sum(1)) / count
                measures["positives"] = count.float().mean()
            loss = (torch.logaddexp(own, queued.logsumexp(1)) - positive).mean()

        # The queue wraps around, and the step's number says where it stands.
        slots = (batch.step * len(keys) + torch.arange(len(keys), device=keys.device)) % len(self.queue)
        self.queue.index_copy_(0, slots, keys)
        if self.thresholds:
            self.queue_poses.index_copy_(0, slots, batch.poses)
            self.queue_recordings.index_copy_(0, slots, batch.recordings)
        return loss, queries, measures


class BYOL(nn.Module):
    """Each view predicts the target network's projection of the other. The loss is the two ways' sum."""

    chance = 4.0

    def __init__(self, cfg: Config) -> None:
        super().__init__()
        assert cfg.moco_dim and cfg.moco_m is not None
        self.momentum = cfg.moco_m
        self.encoder, width = initial_encoder(cfg)
        self.head = mlp(width, cfg.hidden_dim or width, cfg.moco_dim, batch_norm=True)
        self.predictor = mlp(cfg.moco_dim, cfg.hidden_dim or width, cfg.moco_dim, batch_norm=True)
        self.target_encoder, self.target_head = momentum_copy(self.encoder), momentum_copy(self.head)

    def forward(self, batch: Batch) -> Output:
        with torch.no_grad():
            follow(self.target_encoder, self.encoder, self.momentum)
            follow(self.target_head, self.head, self.momentum)
            targets = torch.cat([self.target_head(self.target_encoder(views)) for views in batch.views.unbind()[::-1]])
        projections = [self.head(self.encoder(views)) for views in batch.views]
        predictions = torch.cat([self.predictor(each) for each in projections])  # (2n, dim)
        return (
            2 * (2 - 2 * F.cosine_similarity(predictions.float(), targets.float())).mean(),
            projections[0],
            {},
        )
