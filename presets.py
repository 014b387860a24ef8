"""The recipes, as plain data. A run's settings are its learner's recipe, then its preset, then its flags."""

from dataclasses import dataclass, fields, replace
from typing import Any

from visual_curricula.machine.messages import UserError

PRESETS = ("paper", "demo", "smoke")
VIDEO_SAMPLES = ("lag", "clip")


@dataclass(frozen=True)
class Augment:
    """How a frame becomes a view, in the order of the fields. The defaults leave it as it is."""

    crop: float | None = None  # the least share of the frame's area in a random resized crop
    jitter_p: float = 0.0
    jitter: tuple[float, ...] = (0.4, 0.4, 0.4, 0.1)  # brightness, contrast, saturation, hue
    grey_p: float = 0.0
    blur_p: float = 0.0  # sigma is 0.1 to 2 at 224 px, and scales with the image
    flip_p: float = 0.0
    rotation: float = 0.0  # degrees, either way
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Config:
    """Every setting that decides a run's result. pretrain.py's flags explain them."""

    learner: str
    preset: str
    arch: str
    sample: str  # "same" frame twice, a frame and its "neighbour", two frames a "lag" apart, or a "clip"
    augment: Augment
    epochs: int
    batch_size: int
    lr: float
    wd: float
    probe: str  # the protocol that linear_eval.py uses for images
    curriculum: str = "none"
    mode: str = "dev"
    seed: int = 0
    image_size: int = 224
    frame_size: int = 224
    steps_per_epoch: int | None = None  # None until the data is known: one pass over the base frames
    optimizer: str = "sgd"
    momentum: float = 0.9
    nesterov: bool = False
    cos: bool = False
    save_every: int = 0
    # What the curricula go through, and what flags hold fixed.
    speeds: tuple[float, ...] = ()
    lightings: tuple[str, ...] = ()
    age_order: str = "infant"
    speed: float | None = None
    lighting: str | None = None
    # Reading the data.
    fps: float = 5.0
    source_fps: float = 30.0
    hold_out: bool = False
    rotate: int | None = None
    cache_encoding: str | None = None
    house_steps: int = 102_196
    house_person_frames: int = 54_000  # 30 minutes, so that a group of three fills three folds
    match_edges: bool = False
    edge_target: float = 0.05
    folds: int = 1
    samples: int = 0  # evenly spaced samples that a set of frames is thinned to; 0 keeps all
    # The video study's values by stage, which follow thirds of the run.
    stage_lr: tuple[float, ...] = (1.0, 1.0, 1.0)
    stage_fold: bool = False
    stage_reset: bool = False
    stage_ema: bool = False
    # Settings that only some learners have; the others leave them None.
    bn_groups: int | None = None
    hidden_dim: int | None = None  # of the head; 0 is the encoder's width
    moco_dim: int | None = None
    moco_k: int | None = None
    moco_m: float | None = None
    moco_t: float | None = None
    ess_distance: float | None = None
    ess_angle: float | None = None
    lag: tuple[float, ...] | None = None
    clip_frames: int | None = None
    mask_ratio: float | None = None

    @property
    def is_video(self) -> bool:
        return self.sample in VIDEO_SAMPLES

    @property
    def steps(self) -> int:
        assert self.steps_per_epoch is not None
        return self.epochs * self.steps_per_epoch


@dataclass(frozen=True)
class Protocol:
    """How a linear probe is trained. Those without epochs are solved on standardised features of plain views."""

    name: str
    epochs: int = 0
    batch_size: int = 0
    lr: float = 0.0
    drops: tuple[float, ...] = ()  # the shares of the epochs after which the rate is multiplied by `drop`
    drop: float = 1.0
    l2: float = 0.0  # l2 / 2 x the squared weights is added to the hinge loss's mean, or the logistic loss's sum
    cache_views: int = 0
    test_blur: int = 0
    refit_norms: bool = False


PROTOCOLS = {
    "sgd": Protocol("sgd", epochs=50, batch_size=256, lr=30.0, drops=(30 / 50, 40 / 50), drop=0.1),  # Appendix A.1
    "adam": Protocol("adam", epochs=25, batch_size=256, lr=5e-4, drops=(23 / 25, 24 / 25), drop=0.2),  # A.2
    "hinge": Protocol("hinge", l2=1e-4),  # the video study
    "quick": Protocol("quick", l2=5.0, refit_norms=True),
}

MOCO_V2 = Augment(crop=0.2, jitter_p=0.8, grey_p=0.2, blur_p=0.5, flip_p=0.5)
VIDEO = Augment(mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))
Recipe = dict[str, Any]

# fmt: off
# The published recipes: Appendices A.1, A.2 and C.1 of the main paper, and the video study's.
_MOCO: Recipe = dict(
    arch="resnet50", sample="same", augment=MOCO_V2, epochs=200, batch_size=192, lr=0.3, wd=1e-4,
    bn_groups=3, hidden_dim=0, moco_dim=128, moco_k=4096, moco_m=0.999, moco_t=0.2, probe="sgd",
)
_VIDEO: Recipe = dict(
    augment=VIDEO, epochs=30, steps_per_epoch=1000, batch_size=64, wd=0.0, nesterov=True, fps=30.0,
    folds=3, probe="hinge",
)
PAPER: dict[str, Recipe] = {
    "moco": _MOCO,
    "temp-moco": _MOCO | dict(
        arch="resnext50_32x4d", sample="neighbour", epochs=12, lr=0.015, moco_k=65_536, probe="adam",
    ),
    "ess": _MOCO | dict(ess_distance=0.8, ess_angle=12.0),
    "byol": _MOCO | dict(
        batch_size=256, lr=0.03, wd=4e-4, bn_groups=4, hidden_dim=4096, moco_dim=256, moco_m=0.996,
        moco_k=None, moco_t=None,
    ),
    "simclr-tt": _VIDEO | dict(
        arch="resnet18", sample="lag", lag=(10.0, 30.0), samples=192_000, steps_per_epoch=150,
        augment=replace(VIDEO, crop=0.7, jitter_p=0.8, grey_p=0.2, flip_p=0.5, rotation=90.0),
        batch_size=128, lr=0.01, stage_lr=(1.0, 0.1, 0.01), stage_reset=True,
        bn_groups=4, hidden_dim=512, moco_dim=512, moco_t=0.1,
    ),
    "jepa-tt": _VIDEO | dict(
        arch="vit-base", sample="lag", lag=(10.0, 30.0), samples=1_280_000,
        augment=replace(VIDEO, grey_p=0.5), lr=0.03, moco_m=0.996, stage_ema=True,
    ),
    "videomae": _VIDEO | dict(
        arch="vit-base-6", sample="clip", clip_frames=16, mask_ratio=0.9, samples=128_000, lr=0.1,
        stage_fold=True, stage_reset=True,
    ),
}

# The small presets change the published recipe: first as the learner's family, then as the learner.
_SMALL: Recipe = dict(image_size=32, house_steps=4096, house_person_frames=1200, probe="quick")
DEMO_IMAGE: Recipe = _SMALL | dict(
    arch="small", frame_size=64, epochs=200, steps_per_epoch=8, batch_size=96, lr=0.06, wd=5e-4,
    moco_k=1024,
)
DEMO_VIDEO: Recipe = _SMALL | dict(
    arch="vit-small", frame_size=32, steps_per_epoch=50, folds=1, samples=0, lag=(0.1, 0.5),
    stage_lr=(1.0, 1.0, 1.0), stage_fold=False, stage_reset=False, stage_ema=False,
)
DEMO: dict[str, Recipe] = {
    "byol": dict(batch_size=48, hidden_dim=512, moco_dim=128, moco_m=0.99),
    "simclr-tt": dict(arch="small", frame_size=64, batch_size=64, lr=0.06, hidden_dim=256, moco_dim=128),
    "jepa-tt": dict(batch_size=32, optimizer="adamw", lr=1e-3, wd=0.05, moco_m=0.99),
    "videomae": dict(
        batch_size=32, optimizer="adamw", lr=2e-3, wd=0.05, clip_frames=4, fps=5.0, mask_ratio=0.5, steps_per_epoch=100,
    ),
}
SMOKE: Recipe = dict(
    frame_size=32, epochs=12, steps_per_epoch=1, batch_size=12, moco_k=64, clip_frames=4, lag=(0.1, 0.2),
    house_steps=256, house_person_frames=120,
)

# The video study's ablation of the optimiser. --lr and --wd override these.
OPTIMIZERS: dict[str, Recipe] = {
    "sgd": {}, "adam": dict(lr=1.5e-4, wd=1e-5), "adamw": dict(lr=1.5e-4, wd=0.05),
}
# fmt: on

LEARNER_ONLY = [field.name for field in fields(Config)][[f.name for f in fields(Config)].index("bn_groups") :]


def is_video(learner: str) -> bool:
    return PAPER[learner]["sample"] in VIDEO_SAMPLES


def resolve(learner: str, preset: str, **flags: Any) -> Config:
    """The settings of `learner` at `preset`. A flag that is not None overrides them."""
    recipe = dict(PAPER[learner])
    unused = {name for name in LEARNER_ONLY if recipe.get(name) is None}
    if preset != "paper":
        recipe["augment"] = replace(recipe["augment"], blur_p=0.0)  # a pixel's worth of blur is too much at 32 px
        recipe |= (DEMO_VIDEO if is_video(learner) else DEMO_IMAGE) | DEMO.get(learner, {})
    if preset == "smoke":
        recipe |= SMOKE | dict(fps=PAPER[learner].get("fps", Config.fps))
    recipe |= dict.fromkeys(unused)

    if unknown := sorted(recipe.keys() - {field.name for field in fields(Config)}):
        raise UserError(f"the recipe of {learner} sets {unknown[0]}, which is no setting: mend it in presets.py")

    flags = {name: value for name, value in flags.items() if value is not None}
    for name in sorted(unused & flags.keys()):
        raise UserError(f"--{name.replace('_', '-')} means nothing to the learner {learner}: leave it out")
    if flags.get("optimizer", recipe.get("optimizer")) != recipe.get("optimizer"):
        published_sgd = {name: PAPER[learner][name] for name in ("lr", "wd")}
        recipe |= OPTIMIZERS[flags["optimizer"]] or (published_sgd if "optimizer" in recipe else {})
    if "image_size" in flags:  # frames follow the image, so that a larger view is not a blown-up small one
        recipe["frame_size"] = max(flags["image_size"], recipe.get("frame_size", 224))
    return from_plain(recipe | flags | {"learner": learner, "preset": preset})


def from_plain(values: dict[str, Any]) -> Config:
    """A Config from JSON's types. Keys that are not settings are passed over."""

    def frozen(kind: type, given: dict[str, Any]) -> Any:
        names = {field.name for field in fields(kind)}
        return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in given.items() if k in names})

    augment = values["augment"]
    return frozen(Config, values | {"augment": frozen(Augment, augment) if isinstance(augment, dict) else augment})
