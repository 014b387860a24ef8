"""The grid: which runs each table and figure needs, and what they are scored on.

To add an experiment, add a Block to `blocks`. A learner or curriculum of your own needs none: name it
in --learners or --curricula.
"""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import presets
import pretrain
from curricula import MODES
from visual_curricula.machine.messages import UserError
from visual_curricula.runfolder.settings import Config

Flags = tuple[str, ...]
# What --tables chooses from, in the order in which they are run. Table 6 is made of the runs of 2 to 5.
PARTS = (
    *("2", "3", "data", "4", "5", "6", "7", "8", "fig7a", "fig7b"),
    *("S1", "S2", "S3", "S4", "age", "controls", "figS1", "figS2", "figS3", "figS4", "figS5"),
)
OWN = "own"
UNTRAINED = "untrained"
MAIN_CURRICULA = ("blur", "movement", "lighting", "complexity")
HOUSE_EDGE_TARGET = 0.09  # where the house's age groups overlap; its oldest infants see next to nothing at 0.05
TRAINING_DATA = ("house", "saycam", "homeview")
LABELLED_DATA = ("imagenet", "toybox", "ssv2", "ucf101")
DATASETS = {
    "house": "House100K",
    "saycam": "SAYCam-S",
    "homeview": "Homeview",
    "imagenet": "ImageNet",
    "toybox": "Toybox",
    "stimuli": "the cue-conflict stimuli",
    "ssv2": "Something-Something v2",
    "ucf101": "UCF101",
}


@dataclass(frozen=True)
class Study:
    """What all the runs in one --out share."""

    preset: str
    data: dict[str, str] = field(default_factory=dict)  # the user's folders, by their flag; the house is the rest
    flags: list[str] = field(default_factory=list)  # for pretrain.py; "NAME: ..." is for one learner or dataset
    curve_points: int = 1
    hold_out: bool = True  # where one folder gives both the training and the test data
    kept_defaults: dict[str, dict[str, float]] = field(default_factory=dict)  # by learner, from an earlier release

    def flags_of(self, learner: str, data: str) -> Flags:
        found = [f"--data={self.data[data]}"] if data in self.data else []
        if self.hold_out and data in self.data and self.data[data] in [self.data.get(name) for name in LABELLED_DATA]:
            found.append("--hold-out")
        found += [f"--{name.replace('_', '-')}={value}" for name, value in self.kept_defaults.get(learner, {}).items()]
        for whom, words in map(split_flags, self.flags):
            found += words if whom in ("", learner, data) else []
        return ("--learner", learner, "--preset", self.preset, *found)

    def base(self, learner: str, data: str) -> Config:
        try:
            return pretrain.planned_settings(pretrain.make_parser().parse_args(list(self.flags_of(learner, data))))
        except UserError as error:
            raise UserError(f"--flags: {error}. Flags for one learner or dataset follow its name and a colon") from None


def split_flags(text: str) -> tuple[str, list[str]]:
    """Whom one --flags is for, or "" for all, and its words."""
    whom, rest = ("", text) if text.lstrip().startswith("-") else text.partition(":")[::2]
    if whom.strip() not in ("", *presets.PAPER, *TRAINING_DATA):
        raise UserError(f"--flags takes '--FLAG ...', 'LEARNER: --FLAG ...' or 'DATASET: --FLAG ...', not {text!r}")
    try:
        return whom.strip(), shlex.split(rest)
    except ValueError as error:
        raise UserError(f"--flags {text!r}: {error}") from None


@dataclass(frozen=True)
class Task:
    """A benchmark of the papers, and the house's set that stands in where the user has not given it."""

    title: str
    dataset: str
    flags: Flags
    stand_in: str
    stand_in_title: str
    stand_in_flags: Flags


_CATEGORY = ("clips-category", "House clips, category", ("--house", "clips", "--labels", "category"))
_MOTION = ("clips-transformation", "House clips, transformation", ("--house", "clips", "--labels", "transformation"))
SHAPE = "cue-conflict"
TASKS = {
    "imagenet": Task("ImageNet", "imagenet", (), "cues", "House cues", ("--house", "cues")),
    "toybox": Task("Toybox", "toybox", (), "objects", "House objects", ("--house", "objects")),
    SHAPE: Task(
        "Shape bias", "stimuli", ("--probe", "imagenet", "--name", SHAPE), "shape-bias", "House shape bias", ()
    ),
    "ssv2": Task("SSv2", "ssv2", ("--clips",), *_MOTION),
    "ucf101": Task("UCF101", "ucf101", ("--clips",), *_CATEGORY),
    "toybox-category": Task("Toybox category", "toybox", ("--clips", "--labels", "category"), *_CATEGORY),
    "toybox-transformation": Task(
        "Toybox transformation", "toybox", ("--clips", "--labels", "transformation"), *_MOTION
    ),
}
IMAGE_TASKS = ("imagenet", "toybox")
CLIP_TASKS = ("ssv2", "ucf101", "toybox-category", "toybox-transformation")


def result_name(study: Study, task: str) -> str:
    """The task's file in a run's eval/."""
    return task if TASKS[task].dataset in study.data else TASKS[task].stand_in


def distinct(study: Study, tasks: Iterable[str]) -> list[str]:
    """One task for each result: two benchmarks may have the same stand-in."""
    return list({result_name(study, task): task for task in tasks}.values())


def task_title(study: Study, task: str) -> str:
    return TASKS[task].title if TASKS[task].dataset in study.data else TASKS[task].stand_in_title


def task_flags(study: Study, task: str) -> Flags:
    spec, folder = TASKS[task], study.data.get(TASKS[task].dataset)
    if task == SHAPE:
        return (f"--stimuli={folder}", *spec.flags) if folder else ()
    for data in TRAINING_DATA:  # a folder that is trained on too must be read in the same way
        if (
            folder
            and study.data.get(data) == folder
            and (pattern := pretrain.make_parser().parse_args([*study.flags_of("moco", data)]).pattern)
        ):
            spec = replace(spec, flags=(*TASKS[task].flags, f"--pattern={pattern}"))
    return (*((f"--data={folder}", *spec.flags) if folder else spec.stand_in_flags), "--name", result_name(study, task))


@dataclass(frozen=True)
class Block:
    """Conditions that are compared with each other. They differ in their `arms` and in nothing else."""

    part: str
    learner: str
    curriculum: str
    data: str  # of TRAINING_DATA
    arms: dict[str, Flags]
    tasks: tuple[str, ...]
    variant: str = ""  # names `flags`, where they change the recipe
    flags: Flags = ()
    untrained: bool = False
    one_seed: bool = False

    @property
    def id(self) -> str:
        return "/".join([self.part, self.learner, self.curriculum, self.variant])


ARMS = {mode: ("--mode", mode) for mode in MODES} | {
    order: ("--age-order", order) for order in ("random", "adult", "adult-first")
}
FIVE_MODES = ("early", "late", "dev", "anti", "shuffled")  # in the order of the paper's tables


def arms(*names: str) -> dict[str, Flags]:
    return {name: ARMS[name] for name in names}


def lighting_arm(name: str) -> str:
    """A user's folder may have the name of a mode, which the report would treat as that mode."""
    return f"lightings/{name}" if name in (*ARMS, UNTRAINED) else name


def modes(study: Study, part: str, learner: str, curriculum: str, data: str = "house") -> Block:
    """One learner under one curriculum in all five modes, beside its untrained encoder."""
    tasks: tuple[str, ...] = CLIP_TASKS if presets.is_video(learner) else IMAGE_TASKS
    flags: Flags = ("--speeds", "1", "2", "4") if (data, curriculum) == ("saycam", "movement") else ()
    if part in ("2", "3", OWN) and not presets.is_video(learner):
        tasks += (SHAPE,)
        if study.curve_points > 1:
            flags += ("--save-every", str(-(-study.base(learner, data).epochs // study.curve_points)))
    return Block(part, learner, curriculum, data, arms(*FIVE_MODES), tasks, flags=flags, untrained=True)


def main_paper(study: Study, lightings: Sequence[str], speeds: Sequence[float]) -> Iterator[Block]:
    for curriculum in MAIN_CURRICULA:
        for learner in ("ess", "moco"):
            yield modes(study, "3" if curriculum == "complexity" else "2", learner, curriculum)
    for part, learner, data in (("4", "temp-moco", "saycam"), ("5", "byol", "house"), ("7", "moco", "house")):
        for curriculum in ("movement", "complexity"):
            block = modes(study, part, learner, curriculum, data)
            if part == "7":
                queue = 16 * study.base(learner, data).own["moco_k"]
                block = replace(block, variant=f"queue {queue}", flags=("--moco-k", str(queue)))
            yield block
    doubled = ("--epochs", str(2 * study.base("temp-moco", "saycam").epochs))
    yield replace(modes(study, "8", "temp-moco", "complexity", "saycam"), variant="doubled", flags=doubled)

    by_speed: dict[str, Flags] = {f"{speed:g}": ("--speed", f"{speed:g}") for speed in speeds}
    yield Block("fig7a", "ess", "none", "house", by_speed, ("imagenet",), "speed")
    by_lighting: dict[str, Flags] = {lighting_arm(name): (f"--lighting={name}",) for name in lightings}
    yield Block("fig7b", "ess", "none", "house", by_lighting, ("imagenet",), "lighting", ("--cos",), one_seed=True)


def video_study(study: Study) -> Iterator[Block]:
    base = study.base("videomae", "homeview")

    def lasting(epochs_a_stage: float) -> Flags:
        """The authors' stage is 5 of their epochs, and the preset's stands for it."""
        return "--epochs", str(3 * max(round(base.epochs / 3 * epochs_a_stage / 5), 2))

    orders = arms("dev", "anti", "random", "adult")
    for part, task in (("S1", "ssv2"), ("S2", "ucf101")):
        yield Block(part, "videomae", "age", "homeview", orders, (task,), untrained=True)
    yield Block(
        "S4", "videomae", "age", "homeview", arms("dev", "anti", "random", "adult-first"), (), "halved", lasting(2.5)
    )
    for learner in ("videomae", "jepa-tt", "simclr-tt"):
        yield replace(modes(study, "age", learner, "age", "homeview"), arms=arms(*FIVE_MODES, "random", "adult"))

    samples = ("--samples", "162000") if base.samples else ()
    still = ("--clip-frames", "1")
    matched = ("--match-edges", *(() if "homeview" in study.data else ("--edge-target", str(HOUSE_EDGE_TARGET))))
    variants: list[tuple[str, str, Flags]] = [
        ("controls", "no control", ()),
        ("controls", "temporal", still + samples),
        ("controls", "spatial", matched + samples),
        ("controls", "both", still + matched + samples),
        *(("figS3", name, ("--optimizer", name)) for name in ("sgd", "adam", "adamw")),
        *(("figS4", f"{fps} fps", ("--fps", str(fps))) for fps in (10, 15, 30)),
        *(("figS5", f"{lasting(length)[1]} epochs", lasting(length)) for length in (2, 5, 15)),
    ]
    for part, variant, flags in variants:
        tasks = CLIP_TASKS if part == "controls" else ("toybox-category",)
        yield Block(part, "videomae", "age", "homeview", arms("dev", "anti"), tasks, variant, flags)


def blocks(
    study: Study, lightings: Sequence[str], speeds: Sequence[float], own: Sequence[Sequence[str]] = ()
) -> list[Block]:
    """The whole grid. `own` holds pairs of a learner and a curriculum that neither paper ran."""
    added = [
        modes(study, OWN, learner, curriculum, "homeview" if curriculum == "age" else "house")
        for learner, curriculum in own
    ]
    whole = [*main_paper(study, lightings, speeds), *video_study(study), *added]
    return list({block.id: block for block in whole}.values())  # a block named twice would count its seeds twice


def own_pairs(grid: Sequence[Block], learners: Sequence[str], curricula: Sequence[str]) -> list[list[str]]:
    """The pairs outside the grid that the flags ask for: by naming both sides, or a side that it lacks."""
    known = {(block.learner, block.curriculum) for block in grid}
    if not curricula:
        learners = [name for name in learners if name not in {learner for learner, _ in known}]
        curricula = MAIN_CURRICULA
    elif not learners:
        curricula = [name for name in curricula if name not in {curriculum for _, curriculum in known}]
        learners = ("moco",)
    return [[a, b] for a in learners for b in curricula if (a, b) not in known and b != "none"]


def is_chosen(block: Block, parts: Sequence[str], learners: Sequence[str], curricula: Sequence[str]) -> bool:
    wanted = {*parts, OWN, *(("2", "3", "4", "5") if "6" in parts else ())}
    return (
        (not parts or block.part in wanted)
        and (not learners or block.learner in learners)
        and (not curricula or block.curriculum in curricula)
    )
