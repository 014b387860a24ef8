"""Which class each `--learner` names. Its recipe is in presets.py."""

from collections.abc import Callable

from torch import nn

from visual_curricula.nets.encoders import group_batch_norms
from models import BYOL, MoCo
from presets import Config
from video_models import JepaTT, SimCLRTT, VideoMAE

LEARNERS: dict[str, Callable[[Config], nn.Module]] = {
    "moco": MoCo,
    "temp-moco": MoCo,
    "ess": MoCo,
    "byol": BYOL,
    "simclr-tt": SimCLRTT,
    "jepa-tt": JepaTT,
    "videomae": VideoMAE,
}


def build(cfg: Config) -> nn.Module:
    learner = LEARNERS[cfg.learner](cfg)
    return group_batch_norms(learner, cfg.bn_groups) if cfg.bn_groups else learner
