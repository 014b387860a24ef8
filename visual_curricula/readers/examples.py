"""A labelled set, whatever layout it was read from. Its training and test examples share one class index."""

from dataclasses import dataclass, field
from pathlib import Path

from visual_curricula.machine.messages import UserError

Examples = list[tuple[str, str]]  # (file under the root, class)


@dataclass(frozen=True)
class ClipRule:
    """Where a benchmark's one clip a video lies."""

    fps: tuple[float, float]  # for VideoMAE, and for the two-frame models
    start: float = 0.0  # as a share of the video
    overrun_to_zero: bool = False  # a clip that would overrun starts at 0, and not just early enough


@dataclass(frozen=True)
class LabelledSet:
    name: str
    layout: str
    root: Path
    train: Examples
    test: Examples
    clip: ClipRule | None = None  # each file gives one clip;
    stride: int = 0  # or else each file is a video that gives every stride-th frame; or else it is an image
    whole: bool = False  # the images are framed already, so no margin is cropped
    left_out: dict[str, int] = field(default_factory=dict, compare=False)  # how many files, for each reason

    def __post_init__(self) -> None:
        if len(self.classes) < 2 or not self.test:
            raise UserError(
                f"{self.root}, read as {self.layout}, gives {len(self.classes)} training class(es) and "
                f"{len(self.test)} test examples: a probe needs two classes and a test set"
            )
        if unknown := sorted({label for _, label in self.test} - set(self.classes)):
            raise UserError(f"{self.root}: the test class {unknown[0]} is not among the training classes")
        if both := {name for name, _ in self.train} & {name for name, _ in self.test}:
            raise UserError(f"{self.root}: {min(both)} is in both the training and the test set")

    @property
    def classes(self) -> list[str]:
        """In plain sorted order, which for ImageNet's folders is the usual class index."""
        return sorted({label for _, label in self.train})
