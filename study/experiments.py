"""The terms of a study. An experiment is a training set, some conditions, and the metrics that compare them."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path

import presets
from study.values import Values, read_values, settings_for
from visual_curricula.machine.messages import UserError
from visual_curricula.readers.splits import role_in_name
from visual_curricula.runfolder.settings import Config

OWN = "own"  # the part of the report for experiments that are not the papers'
ORDINARY, UNTRAINED = "ordinary", "untrained"  # training with no curriculum, and none at all
FIVE_MODES = ("early", "late", "dev", "anti", "shuffled")  # in the order of the paper's tables
TRAINING_DATA = ("house", "saycam", "homeview", "data")  # by their flags
LABELLED_DATA = ("imagenet", "toybox", "ssv2", "ucf101")
# These reach a model only through the setting of each step.
ORDERING = ("curriculum", "mode", "window", "speeds", "speed", "lightings", "lighting", "age_order", "save_every")
# These shape a curriculum, and mean nothing to ordinary training.
DIET = ("curriculum", "mode", "window", "speeds", "age_order", "age_groups", "pace_by", "complexity_by", "scores")
# These decide the untrained encoder and the views that it is tested on.
ENCODER = ("arch", "image_size", "clip_frames", "preset")


def safe_name(name: str) -> str:
    """For a file. A digest keeps apart the names that had to be changed."""
    safe = re.sub(r"[^a-z0-9_.-]", "_", name)[:100]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode(errors='surrogateescape')).hexdigest()[:6]}"


def dataset_name(folder: str) -> str:
    """The folder's own name, or for photos/train that of the folder above."""
    path = Path(folder)
    return path.parent.name if role_in_name(path.name) == ("train", ()) and path.parent.name else path.name


@dataclass(frozen=True)
class Study:
    """What all the runs in one --out share."""

    preset: str
    data: dict[str, str] = field(default_factory=dict)  # the user's folders, by their flag; the house is the rest
    flags: list[str] = field(default_factory=list)  # each --flags as it was typed
    curve_points: int = 1
    tests: dict[str, str] = field(default_factory=dict)  # by name: a folder, or one of the house's sets
    robustness: bool = False
    primary: str = ""  # the name of a metric; by default, each experiment's first
    margin: float = 1.0  # the points within which two conditions count as equivalent
    held_out: list[str] = field(default_factory=list)  # the training folders of which a third is kept for testing
    commands: list[str] = field(default_factory=list)  # that asked for it
    # A study keeps the rules that it began with.
    hold_out: bool = True
    paired: bool = True  # whether conditions are compared seed by seed, or by Welch's test
    kept_defaults: dict[str, Values] = field(default_factory=dict)  # by learner, from an earlier release

    @cached_property
    def flag_values(self) -> list[tuple[str, Values]]:
        """For each --flags: the learner or dataset that it is for, or "" for all, and its values."""
        found = []
        for text in self.flags:
            whom, _, rest = ("", "", text) if text.lstrip().startswith("-") else text.partition(":")
            if whom.strip() not in ("", *presets.PAPER, *TRAINING_DATA):
                raise UserError(
                    f"--flags takes '--FLAG ...', 'LEARNER: --FLAG ...' or 'DATASET: --FLAG ...', not {text!r}"
                )
            found.append((whom.strip(), read_values(rest)))
        return found

    def values(self, learner: str, data: str, more: Values | None = None) -> Values:
        """For a run of a learner on a dataset: the study's values, then those of --flags, then `more`."""
        found: Values = {"learner": learner, "preset": self.preset, "curriculum": "none"}
        if data in self.data:
            found["data"] = self.data[data]
        found |= self.kept_defaults.get(learner, {})
        for whom, values in self.flag_values:
            if whom in ("", learner, data):
                found |= values
        found |= more or {}
        if found.get("data") in self.held_out:
            found["hold_out"] = True
        if found["curriculum"] == "none":
            found.pop("window", None)
        return found

    def settings(self, learner: str, data: str) -> Config:
        try:
            return settings_for(self.values(learner, data))
        except UserError as error:
            raise UserError(f"--flags: {error}. Flags for one learner or dataset follow its name and a colon") from None


@dataclass(frozen=True)
class Choice:
    """What one call asks for. An empty list means all."""

    seeds: int
    parts: Sequence[str] = ()
    learners: Sequence[str] = ()
    curricula: Sequence[str] = ()
    modes: Sequence[str] = ()
    vary: dict[str, Values] = field(default_factory=dict)  # for each flag, its values by the text that gave them
    in_step: Sequence[dict[str, str]] = ()  # the combinations of those texts to train, if not all

    def combinations(self) -> Sequence[dict[str, str]]:
        return self.in_step or [dict(zip(self.vary, texts, strict=True)) for texts in product(*self.vary.values())]


@dataclass(frozen=True)
class Metric:
    """One number of an evaluation's result, in percent. Several metrics may share a result."""

    title: str
    result: str  # the file's name in a run's eval/
    values: Values = field(default_factory=dict, compare=False)  # for the script that writes it
    keys: Sequence[str | int | None] = ("top1",)  # lead to the number in that file, or to several whose mean it is
    script: str = "linear_eval"
    stands_in_for: str = field(default="", compare=False)  # the papers' data that the house replaces
    scale: float = 1  # to percent
    optional: bool = field(default=False, compare=False)  # few runs give it, so it is shown once a result holds it

    @property
    def is_clean_accuracy(self) -> bool:
        return self.is_accuracy and list(self.keys) == ["top1"]

    @property
    def is_accuracy(self) -> bool:
        """These are also measured on the encoders kept along a run, and training should raise them."""
        return self.script == "linear_eval"

    def file_stem(self, epoch: int | None = None) -> str:
        """For the final encoder, that kept after `epoch`, or with 0 the untrained one."""
        if epoch is None:
            return self.result
        return f"{self.result}-epoch-{epoch:04d}" if epoch else f"{self.result}-untrained"


@dataclass(frozen=True)
class Condition:
    role: str  # a mode, ORDINARY, UNTRAINED, or what else sets it apart, such as a speed
    values: Values = field(default_factory=dict)  # beyond the experiment's
    varied: dict[str, str] = field(default_factory=dict)  # its text for each flag of --vary that it takes
    runs: list[str] = field(default_factory=list)  # a name for each seed; the plan fills them in

    @property
    def label(self) -> str:
        return ", ".join([self.role, *(f"{flag.replace('_', '-')} {text}" for flag, text in self.varied.items())])


@dataclass(frozen=True)
class Experiment:
    """Conditions that are compared with each other."""

    part: str  # of the report
    learner: str
    curriculum: str
    data: str  # of TRAINING_DATA
    conditions: dict[str, Condition]  # by label
    metrics: Sequence[str]  # by their names in the plan
    variant: str = ""  # names `values`, where they change the recipe
    values: Values = field(default_factory=dict)
    compared: Sequence[str] = ()  # the metrics to test by, where those are not `metrics`
    one_seed: bool = False
    takes_tests: bool = False  # a paper's table that has room for the study's other tests

    @property
    def id(self) -> str:
        return "/".join([self.part, self.learner, self.curriculum, self.variant, self.data])

    @property
    def trained(self) -> list[str]:
        return [label for label, condition in self.conditions.items() if condition.role != UNTRAINED]

    def values_of(self, study: Study, label: str) -> Values:
        """For pretrain.py, but for the seed."""
        own = {"curriculum": self.curriculum} | self.values | self.conditions[label].values
        return study.values(self.learner, self.data, own)

    def counterpart(self, label: str, role: str) -> str | None:
        """The condition of that role which goes with this one: it has the same values for the flags that it takes."""
        varied = self.conditions[label].varied.items()
        fitting = [
            name for name, each in self.conditions.items() if each.role == role and each.varied.items() <= varied
        ]
        return max(fitting, key=lambda name: len(self.conditions[name].varied), default=None)

    def repeats(self) -> dict[str, str]:
        """The conditions whose runs are those of an earlier one, each with that one."""
        first: dict[str, str] = {}
        found = {label: first.setdefault(self.conditions[label].runs[0], label) for label in self.trained}
        return {label: same for label, same in found.items() if label != same}

    def pairs(self) -> list[tuple[str, str]]:
        """The comparisons wanted, each pair of different runs once.

        Each condition meets ordinary training, dev meets the other modes, and late meets early. Each value of a
        varied flag meets the first.
        """
        trained = {label: self.conditions[label] for label in self.trained}
        pairs = [(label, self.counterpart(label, ORDINARY)) for label in trained]
        alike = [(a, b) for a in trained for b in trained if trained[a].varied == trained[b].varied]
        pairs += [(a, b) for a, b in alike if trained[a].role == "dev"]
        pairs += [(a, b) for a, b in alike if (trained[a].role, trained[b].role) == ("late", "early")]
        first_of_sweep: dict[tuple, str] = {}
        for label, each in trained.items():
            for flag in each.varied:
                sweep = (each.role, flag, frozenset((each.varied | {flag: ""}).items()))
                pairs.append((label, first_of_sweep.setdefault(sweep, label)))
        distinct: dict[frozenset[str], tuple[str, str]] = {}
        for a, b in pairs:
            if b and trained[a].runs[0] != trained[b].runs[0]:
                distinct.setdefault(frozenset((trained[a].runs[0], trained[b].runs[0])), (a, b))
        return list(distinct.values())
