"""Curricula: pure functions from the epoch to a setting, and the five modes that order them.

To add one, write a function like `complexity`, under @curriculum. Write the developmental order only: the other
modes follow from it. To change the pixels in a new way, add a `pixel_factor` to Setting.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import floor, log

import numpy as np

from visual_curricula.machine.messages import UserError
from visual_curricula.readers.folders import DEFAULT_LIGHTING
from visual_curricula.runfolder.settings import Config
from visual_curricula.views import pixels
from visual_curricula.views.factors import pixel_factor

MODES = ("dev", "anti", "early", "late", "shuffled")
SKYBOXES = (  # section 4.3.3, from most to least like the default
    "whipple_creek_gazebo",
    "small_hangar_01",
    "indoor_pool",
    "blue_grotto",
    "ninomaru_teien",
    "royal_esplanade",
    "venice_sunrise",
    "kiara_1_dawn",
    "mosaic_tunnel",
)
AGE_ORDERS = {
    "infant": ("g0", "g1", "g2"),
    "random": ("random", "random", "random"),
    "adult": ("adult", "adult", "adult"),
    "adult-first": ("adult", "g1", "g2"),
}


@dataclass(frozen=True)
class Setting:
    """What the model sees during a step. Each field is a factor, and its default is the neutral value."""

    # R: the Gaussian kernel's size at 224 px, odd; 0 is sharp
    blur: int = pixel_factor(0, along_axes=pixels.blur_matrix, measure=pixels.sharpness)
    speed: float = 1  # keeps every speed-th frame; 0.5 adds the in-between frames
    lightings: tuple[str, ...] = (DEFAULT_LIGHTING,)  # each view draws one of these
    subset: str = "all"  # or a half by edge ratio (simple, complex), or people (g0, g1, g2, adult, random)


Curriculum = Callable[[int, Config], Setting]
CURRICULA: dict[str, Curriculum] = {}


def curriculum(function: Curriculum) -> Curriculum:
    """Makes the function a choice of --curriculum, with hyphens for the underscores in its name."""
    CURRICULA[function.__name__.replace("_", "-")] = function
    return function


def stage(epoch: int, epochs: int, stages: int) -> int:
    """Which of so many equal stages the epoch lies in."""
    require_epochs(epochs, stages)
    return stages * epoch // epochs


def require_epochs(epochs: int, least: int) -> None:
    if epochs < least:
        raise UserError(f"{epochs} epochs cannot reach every stage of this curriculum: use --epochs {least} or more")


@curriculum
def none(epoch: int, cfg: Config) -> Setting:
    return Setting()


@curriculum
def blur(epoch: int, cfg: Config) -> Setting:
    """Equation 5, with i + 1 in place of 200 - i: see docs/papers.md."""
    require_epochs(cfg.epochs, 7)
    i = 200 * epoch // cfg.epochs
    return Setting(blur=223 - 2 * floor(0.85 * log(i + 1, 1.04)) if i < 170 else 0)


@curriculum
def movement(epoch: int, cfg: Config) -> Setting:
    return Setting(speed=cfg.speeds[stage(epoch, cfg.epochs, len(cfg.speeds))])


@curriculum
def lighting(epoch: int, cfg: Config) -> Setting:
    if len(cfg.lightings) < 2:
        raise UserError(
            "the lighting curriculum needs the frames under other lightings: "
            "add lightings/NAME/ to the data folder, with the same file names as the base frames"
        )
    return Setting(lightings=cfg.lightings[: 1 + stage(epoch, cfg.epochs, len(cfg.lightings))])


@curriculum
def complexity(epoch: int, cfg: Config) -> Setting:
    return Setting(subset=("simple", "complex")[stage(epoch, cfg.epochs, 2)])


@curriculum
def age(epoch: int, cfg: Config) -> Setting:
    return Setting(subset=AGE_ORDERS[cfg.age_order][stage(epoch, cfg.epochs, 3)])


def with_stages(cfg: Config, lightings: list[str], between: bool) -> Config:
    """Fill in the lightings and speeds to go through, given the data's lightings and in-between frames."""
    known = [name for name in SKYBOXES if name in lightings]
    cfg = replace(
        cfg,
        lightings=(DEFAULT_LIGHTING, *known, *(name for name in lightings if name not in known)),
        speeds=cfg.speeds or ((0.5, 1, 2, 4) if between else (1, 2, 4)),
    )
    if any(setting.blur for setting in developmental(cfg)):  # section 4.3.1: no random blur, in any mode
        cfg = replace(cfg, augment=replace(cfg.augment, blur_p=0.0))
    return cfg


def developmental(cfg: Config) -> list[Setting]:
    """The curriculum's setting for each epoch, with the speed or lighting that a flag holds fixed."""
    settings = [CURRICULA[cfg.curriculum](epoch, cfg) for epoch in range(cfg.epochs)]
    for flag, field, value in (("speed", "speed", cfg.speed), ("lighting", "lightings", cfg.lighting)):
        if value is None:
            continue
        if any(getattr(setting, field) != getattr(Setting(), field) for setting in settings):
            raise UserError(f"--{flag} would fix what the {cfg.curriculum} curriculum varies: leave one out")
        fixed: dict = {field: (value,) if field == "lightings" else value}
        settings = [replace(setting, **fixed) for setting in settings]
    for setting in set(settings):
        if setting.blur < 0 or (setting.blur and setting.blur % 2 != 1):
            raise UserError(f"blur is a kernel size, so it is odd or 0; the curriculum gave {setting.blur}")
        if setting.speed != 0.5 and (setting.speed < 1 or setting.speed % 1):
            raise UserError(f"a speed is 0.5 or a whole number, not {setting.speed:g}")
    return settings


def epoch_settings(cfg: Config) -> list[Setting]:
    """A setting for each epoch in the run's mode. For `shuffled` they are dev's, which `schedule` mixes."""
    dev = developmental(cfg)
    held = {"anti": dev[::-1], "early": dev[:1] * len(dev), "late": dev[-1:] * len(dev)}
    return held.get(cfg.mode, dev)


def schedule(cfg: Config) -> tuple[list[Setting], np.ndarray]:
    """The run's distinct settings, and for each step the index of its own."""
    by_epoch = epoch_settings(cfg)
    index = {setting: i for i, setting in enumerate(dict.fromkeys(by_epoch))}
    by_step = np.repeat([index[setting] for setting in by_epoch], cfg.steps // cfg.epochs)
    if cfg.mode == "shuffled":
        by_step = np.random.default_rng([cfg.seed, *b"order"]).permutation(by_step)
    return list(index), by_step


def schedule_digest(cfg: Config) -> str:
    """Of what the curriculum's code gives. Defaults are left out, so that a new factor changes no old digest."""
    usual = vars(Setting())
    changes = [{key: value for key, value in vars(each).items() if value != usual[key]} for each in epoch_settings(cfg)]
    return hashlib.sha256(repr(changes).encode()).hexdigest()[:16]


def kept_epochs(cfg: Config) -> set[int]:
    """After which epochs, counted from 1 and the last aside, the encoder is kept."""
    kept = set(range(cfg.save_every, cfg.epochs, cfg.save_every)) if cfg.save_every else set()
    if cfg.curriculum == "age":
        ends = [-(-third * cfg.epochs // 3) for third in (1, 2)]
        kept |= {cfg.epochs - end if cfg.mode == "anti" else end for end in ends}
    return kept
