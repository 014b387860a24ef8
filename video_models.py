"""The video study's learners: SimCLR-TT, JEPA-TT and VideoMAE. models.py says what a learner is."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data import Batch
from visual_curricula.nets.encoders import initial_encoder
from visual_curricula.machine.hardware import to_device
from visual_curricula.machine.messages import UserError
from models import Output, embed_shuffled, follow, mlp, momentum_copy
from visual_curricula.machine.processes import gather, mine
from presets import Config
from visual_curricula.nets.transformer import Filler, VideoEncoder, take


def nt_xent(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """Two (n, dim) sets of unit embeddings. Each of the 2n picks its partner from the other 2n - 1."""
    both = torch.cat([first, second])
    logits = (both @ both.T / temperature).fill_diagonal_(-math.inf)
    return F.cross_entropy(logits, torch.arange(len(both), device=both.device).roll(len(first)))


class SimCLRTT(nn.Module):
    """SimCLR through time: the positive is a later frame of the same recording."""

    def __init__(self, cfg: Config) -> None:
        super().__init__()
        assert cfg.moco_dim and cfg.moco_t
        self.temperature, self.chance = cfg.moco_t, math.log(2 * cfg.batch_size - 1)
        self.encoder, width = initial_encoder(cfg)
        self.head = mlp(width, cfg.hidden_dim or width, cfg.moco_dim)

    def forward(self, batch: Batch) -> Output:
        earlier = F.normalize(self.head(self.encoder(batch.views[0])).float())
        later = embed_shuffled(self.encoder, self.head, batch.views[1], batch)
        with torch.autocast(later.device.type, enabled=False):
            return nt_xent(gather(earlier), later, self.temperature), earlier, {}


def jepa_masks(rng: np.random.Generator, n: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Tokens of the earlier frame's context, (n, some), and of the later frame's targets, (n, 4, block)."""
    draw = rng.random()  # one a batch sets both the blocks' area and their shape
    area, aspect = int(side**2 * (0.10 + 0.05 * draw)), 0.75 + 0.75 * draw
    height, width = (min(max(round(math.sqrt(area * each)), 1), side - 1) for each in (aspect, 1 / aspect))

    def blocks(count: int, height: int, width: int) -> np.ndarray:
        corner = rng.integers(side - height + 1, size=(n, count, 1)) * side + rng.integers(
            side - width + 1, size=(n, count, 1)
        )
        return corner + (np.arange(height)[:, None] * side + np.arange(width)).ravel()

    while True:  # only on a grid much smaller than the published one can the targets cover a whole context
        targets, block = blocks(4, height, width), blocks(1, side - 1, side - 1)[:, 0]
        hidden = np.zeros((n, side**2), dtype=bool)
        np.put_along_axis(hidden, targets.reshape(n, -1), True, axis=1)
        covered = np.take_along_axis(hidden, block, axis=1)
        if shortest := (~covered).sum(1).min():
            kept = covered.argsort(1, kind="stable")[:, :shortest]
            return np.take_along_axis(block, kept, axis=1), targets + side**2


class JepaTT(nn.Module):
    """I-JEPA through time: from part of a frame, predict the representation of parts of a later one."""

    chance = 0.425  # smooth L1 between a standard normal target and a prediction of 0

    def __init__(self, cfg: Config) -> None:
        super().__init__()
        encoder, width = initial_encoder(cfg)
        assert isinstance(encoder, VideoEncoder) and cfg.moco_m is not None
        self.cfg, self.momentum, self.encoder = cfg, cfg.moco_m, encoder
        self.predictor = Filler(encoder, encoder.size.heads, encoder.size.predictor_depth, width)
        self.target_encoder = momentum_copy(encoder)

    def momentum_at(self, step: int) -> float:
        into_stage = 3 * step % self.cfg.steps / self.cfg.steps if self.cfg.stage_ema else 0.0
        return self.momentum + (1 - self.momentum) * into_stage

    def forward(self, batch: Batch) -> Output:
        size = len(batch.recordings)
        masks = jepa_masks(batch.rng("masks"), size, self.encoder.grid[1])
        context, wanted = (to_device(mask[mine(size)], batch.views.device) for mask in masks)
        tubelets = self.encoder.tubelets(batch.views.transpose(0, 1))
        with torch.no_grad():
            follow(self.target_encoder, self.encoder, self.momentum_at(batch.step))
            targets = take(self.target_encoder.encode(tubelets), wanted.flatten(1)).float()
            targets = F.layer_norm(targets, targets.shape[2:])
        tokens = self.encoder.encode(tubelets, context)
        # Each of the four blocks is predicted on its own.
        guesses = self.predictor(tokens.repeat_interleave(4, 0), context.repeat_interleave(4, 0), wanted.flatten(0, 1))
        return F.smooth_l1_loss(guesses.float().reshape(targets.shape), targets), tokens.mean(1), {}


def tube_masks(rng: np.random.Generator, n: int, grid: tuple[int, int, int], ratio: float) -> tuple[np.ndarray, ...]:
    """Visible and masked tokens, (n, some) each. A clip masks the same places at every time step."""
    time, places = grid[0], grid[1] * grid[2]
    parts = np.split(rng.random((n, places)).argsort(1), [places - int(ratio * places)], axis=1)
    return tuple((np.sort(part)[:, None] + places * np.arange(time)[:, None]).reshape(n, -1) for part in parts)


class VideoMAE(nn.Module):
    """Rebuild a clip's masked tubelets from its few visible ones."""

    chance = 1.0  # the targets have unit variance

    def __init__(self, cfg: Config) -> None:
        super().__init__()
        encoder, _ = initial_encoder(cfg)
        assert isinstance(encoder, VideoEncoder) and cfg.mask_ratio is not None
        if int(cfg.mask_ratio * encoder.grid[1] ** 2) < 1:
            raise UserError(f"--mask-ratio {cfg.mask_ratio:g} masks nothing at this image size: raise it")
        self.encoder, self.ratio, self.pixel_std = encoder, cfg.mask_ratio, cfg.augment.std[0]
        self.decoder = Filler(
            encoder, encoder.size.decoder_heads, encoder.size.decoder_depth, encoder.embed.in_features
        )

    def forward(self, batch: Batch) -> Output:
        size = len(batch.recordings)
        masks = tube_masks(batch.rng("masks"), size, self.encoder.grid, self.ratio)
        visible, masked = (to_device(mask[mine(size)], batch.views.device) for mask in masks)
        tubelets = self.encoder.tubelets(batch.views.transpose(0, 1))
        tokens = self.encoder.encode(tubelets, visible)
        guesses = self.decoder(tokens, visible, masked)  # (n, masked, pixels x 3)

        # Each channel of a tubelet is standardised; the 1e-6 is in units of pixels that run from 0 to 1.
        pixels = take(tubelets, masked).unflatten(2, (-1, 3)).mT.contiguous()  # (n, masked, 3, pixels)
        pixels -= pixels.mean(3, keepdim=True)
        pixels /= pixels.norm(dim=3, keepdim=True) / math.sqrt(pixels.shape[3] - 1) + 1e-6 / self.pixel_std
        return F.mse_loss(guesses.float(), pixels.mT.flatten(2)), tokens.mean(1), {}
